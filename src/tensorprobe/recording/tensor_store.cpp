#include "tensorprobe/recording/tensor_store.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "tensorprobe/tensor/pt_file.h"

namespace tensorprobe {
namespace {

// Names hold users' text: module names and dictionary keys. One that a file system would not take
// is made to fit, and a hash of the original keeps it distinct.
std::string file_name(std::string_view name) {
  constexpr size_t kLongest = 230;
  std::string fitted(name.substr(0, kLongest));
  const bool is_cut = name.size() > kLongest;
  std::ranges::replace_if(
      fitted,
      [&](char letter) {
        const auto code = static_cast<uint8_t>(letter);
        return letter == '/' || code < ' ' || (is_cut && code >= 0x80);
      },
      '_');
  if (fitted != name) fitted += fmt::format(".{:016x}", std::hash<std::string_view>()(name));
  return fitted + ".pt";
}

// Two different tensors would have to agree in a CRC and in 32 random projections.
std::string content_key(const View& view, const Summary& summary) {
  std::string key = fmt::format("{}{}{}:", traits(view.dtype).name, shape_text(view.shape),
                                summary.crc.value_or(0));
  return key.append(reinterpret_cast<const char*>(summary.sketch.data()), sizeof summary.sketch);
}

}  // namespace

void TensorStore::begin_step(Path folder) {
  folder_ = std::move(folder);
  last_step_ = std::exchange(this_step_, {});
}

std::string TensorStore::save(std::string_view name, const View& view, const Summary& summary) {
  if (this_step_.empty()) make_folders(folder_);
  std::string file = file_name(name);
  const Path path = folder_ / file;
  const std::string key = content_key(view, summary);
  const auto links_to = [&](const auto& saved) {
    const auto twin = saved.find(key);
    return twin != saved.end() && link(twin->second.c_str(), path.c_str()) == 0;
  };
  if (!links_to(this_step_) && !links_to(last_step_)) write_pt(path, view);
  this_step_[key] = path;
  return file;
}

}  // namespace tensorprobe
