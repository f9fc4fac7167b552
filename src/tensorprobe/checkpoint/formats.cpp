#include "tensorprobe/checkpoint/formats.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/strict_paths.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/checkpoint/distributed_checkpoint.h"
#include "tensorprobe/checkpoint/megatron.h"
#include "tensorprobe/checkpoint/sharded_files.h"
#include "tensorprobe/checkpoint/state_file.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr const char* kTracker = "latest_checkpointed_iteration.txt";

class Folder {
 public:
  explicit Folder(const Path& path) : path_(path), names_(names_in(path)) {}

  // A wildcard does not match the hidden files that macOS leaves beside a copy.
  std::vector<Path> matching(std::initializer_list<const char*> patterns) const {
    std::vector<Path> paths;
    for (const std::string& name : names_) {
      const auto matches = [&](const char* pattern) {
        return fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0;
      };
      if (std::ranges::any_of(patterns, matches)) paths.push_back(path_ / name);
    }
    return paths;
  }

 private:
  Path path_;
  std::vector<std::string> names_;
};

std::string first_names(const std::vector<Path>& paths) {
  constexpr size_t kShown = 4;
  std::vector<std::string> names;
  for (const Path& path : paths) {
    if (names.size() < kShown) names.push_back(path.filename());
  }
  return fmt::format("{}{}", fmt::join(names, ", "), paths.size() > kShown ? ", ..." : "");
}

Path latest_iteration(const Path& root) {
  const std::string whole = read_typed_text(root / kTracker);
  const std::string_view text = trimmed(whole);
  if (text == "release") return root / "release";
  const std::optional<int64_t> iteration = parse_index(text);
  if (!iteration) {
    fail("{}: expected the number of an iteration or 'release', not '{:.40}'",
         (root / kTracker).string(), text);
  }
  return root / fmt::format("iter_{:07}", *iteration);
}

Checkpoint open_file(const Path& path) {
  if (path.extension() == ".json") return read_indexed_files(path);
  StateFile state = read_state_file(path);
  return {.format = std::move(state.format),
          .is_mindspore = state.is_mindspore,
          .weights = std::move(state.weights)};
}

Checkpoint open_distributed(const Path& path, const std::vector<Path>& metadata) {
  Checkpoint checkpoint = read_distributed_checkpoint(metadata);
  const Path backends = path / "metadata.json";
  if (path_exists(backends) && !read_json(backends)["sharded_backend"].is_null()) {
    unstack_megatron(checkpoint, path);
  }
  return checkpoint;
}

Checkpoint open_files(const Path& path, const Folder& folder) {
  // In the order in which transformers looks.
  for (const char* pattern :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
        "pytorch_model.bin.index.json", "*.index.json"}) {
    const std::vector<Path> files = folder.matching({pattern});
    if (files.size() != 1) continue;
    Checkpoint checkpoint = open_file(files[0]);
    std::vector<Path> others = folder.matching({"*.safetensors", "pytorch_model.bin"});
    std::set<std::string> read;
    for (const Weight& weight : checkpoint.weights) {
      if (!weight.pieces.empty()) read.insert(*weight.pieces[0].file);
    }
    std::erase_if(others, [&](const Path& other) { return read.contains(other); });
    if (others.empty()) return checkpoint;
    checkpoint.notes.push_back(
        fmt::format("Read {}, and nothing of {}.", files[0].string(), first_names(others)));
    return checkpoint;
  }
  for (const char* pattern : {"*.safetensors", "*-of-*.bin"}) {
    const std::vector<Path> files = folder.matching({pattern});
    if (!files.empty()) return read_loose_files(files);
  }
  std::vector<Path> choices = folder.matching({"*.pt", "*.pth", "*.bin", "*.ckpt"});
  std::erase(choices, path / "training_args.bin");
  if (choices.size() == 1) return open_file(choices[0]);
  if (choices.empty()) {
    choices = folder.matching({"*"});
    std::error_code error;
    std::erase_if(choices, [&](const Path& inner) { return !is_directory(inner, error); });
  }
  if (choices.empty()) fail("{}: no checkpoint is in this folder", path.string());
  fail("{}: the folder is not one checkpoint; name the one that you mean ({})", path.string(),
       first_names(choices));
}

Checkpoint open_folder(const Path& path) {
  check_path(path);
  const Folder folder(path);
  if (!folder.matching({"mp_rank_*[0-9]"}).empty()) return read_megatron(path);
  for (const char* pattern : {".metadata", "__*.metadata"}) {
    const std::vector<Path> metadata = folder.matching({pattern});
    if (!metadata.empty()) return open_distributed(path, metadata);
  }
  if (!folder.matching({"*.distcp"}).empty()) {
    fail("{}: it is missing: saving did not finish, or a copy left the hidden file out",
         (path / ".metadata").string());
  }
  return open_files(path, folder);
}

}  // namespace

Checkpoint open_checkpoint(const Path& path) {
  std::error_code error;
  const Path place = path_exists(path / kTracker) ? latest_iteration(path) : path;
  Checkpoint checkpoint = is_directory(place, error) ? open_folder(place) : open_file(place);
  checkpoint.path = place;
  if (!checkpoint.weights.empty()) return checkpoint;
  if (!checkpoint.problems.empty()) throw Error(checkpoint.problems.front());
  fail("{}: the checkpoint holds no tensor", place.string());
}

}  // namespace tensorprobe::checkpoint
