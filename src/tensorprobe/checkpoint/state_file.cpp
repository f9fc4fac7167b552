#include "tensorprobe/checkpoint/state_file.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/checkpoint/mindspore.h"
#include "tensorprobe/tensor/ckpt_file.h"
#include "tensorprobe/tensor/pt_search.h"
#include "tensorprobe/tensor/safetensors_file.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe::checkpoint {
namespace {

Weights weights_of(std::vector<PtEntry> entries, const InputFile& file) {
  const auto path = std::make_shared<const Path>(file.path());
  Weights weights;
  for (PtEntry& entry : entries) {
    StoredTensor& tensor = entry.tensor;
    if (tensor.name.empty()) tensor.name = "tensor";
    try {
      if (!entry.refusal.empty()) throw Error(entry.refusal);
      check_stored(file, tensor);
      weights.push_back(weight_of(tensor, path));
    } catch (const Error& error) {
      weights.push_back(unreadable_weight(
          tensor.name, fmt::format("{}: {}: {}", path->string(), tensor.name, error.what())));
    }
    weights.back().keys = std::move(entry.keys);
  }
  return weights;
}

StateFile list(const InputFile& file, const std::function<void(const PickleNode&)>& inspect) {
  if (file.size() == 0) fail("the file is empty");
  const std::string opening = file.read(0, std::min<uint64_t>(file.size(), 32));
  if (opening.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer and not the file itself; run git lfs pull");
  }
  if (is_pt_opening(opening)) {
    const PtArchive archive(file);
    if (inspect) inspect(archive.root());
    PtContents contents = search_pt(archive, Objects::kOpened);
    if (contents.entries.empty()) contents.refuse_as_empty();
    return {"torch.save", weights_of(std::move(contents.entries), file)};
  }
  if (is_ckpt_opening(opening)) return {"MindSpore's .ckpt", read_ckpt(file), {}, true};
  if (opening.size() <= 8 || opening[8] != '{') {
    fail("neither a file of torch.save nor a .safetensors file, nor MindSpore's .ckpt");
  }
  StateFile state{"safetensors"};
  std::vector<PtEntry> entries;
  StoredTensors tensors = list_safetensors(file, &state.metadata);
  state.is_mindspore = state.metadata["format"].text() == "ms";
  if (const std::string* crc = state.metadata["crc_num"].string(); crc && state.is_mindspore)
    check_mindspore_crc(file, tensors, *crc);
  entries.reserve(tensors.size());
  for (StoredTensor& tensor : tensors) entries.push_back({std::move(tensor)});
  if (entries.empty()) fail("the file holds no tensor");
  state.weights = weights_of(std::move(entries), file);
  return state;
}

}  // namespace

StateFile read_state_file(const Path& path, const std::function<void(const PickleNode&)>& inspect) {
  const InputFile file(path);
  try {
    return list(file, inspect);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

std::vector<std::string> names_in(const Path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) fail("{}: cannot read: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

Path listed_file(const Path& listing, const std::string& name) {
  const Path relative = Path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail("{}: '{}' is not a file in its folder", listing.string(), name);
  }
  return listing.parent_path() / relative;
}

}  // namespace tensorprobe::checkpoint
