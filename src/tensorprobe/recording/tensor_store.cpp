#include "tensorprobe/recording/tensor_store.h"

#include <fmt/core.h>
#include <unistd.h>

#include "tensorprobe/kernels/widened_npy.h"
#include "tensorprobe/tensor/npy_file.h"
#include "tensorprobe/tensor/pt_file.h"

namespace tensorprobe {
namespace {

// Two different tensors would have to agree in a CRC and in 32 random projections.
std::string content_key(const View& view, const Summary& summary) {
  std::string key = fmt::format("{}{}{}:", traits(view.dtype).name, shape_text(view.shape),
                                summary.crc.value_or(0));
  return key.append(reinterpret_cast<const char*>(summary.sketch.data()), sizeof summary.sketch);
}

}  // namespace

void TensorStore::begin_step(Path folder, bool uses_npy) {
  uses_npy_ = uses_npy;
  folder_ = std::move(folder);
  has_folder_ = false;
  paths_by_content_.age();
}

std::string TensorStore::save(std::string_view name, const View& view, const Summary& summary,
                              uint64_t room) {
  if (!std::exchange(has_folder_, true)) make_folders(folder_);
  std::string file = fitted_file_name(name) + (uses_npy_ ? ".npy" : ".pt");
  std::string path = folder_.string() + "/" + file;
  const std::string key = content_key(view, summary);
  const std::string* twin = paths_by_content_.find(key);
  if (twin == nullptr || link(twin->c_str(), path.c_str()) != 0) {
    constexpr uint64_t kBlock = 4096;  // The archive's own bytes fit in one.
    const bool is_widened = uses_npy_ && !has_npy_dtype(view.dtype);
    const uint64_t bytes = static_cast<uint64_t>(summary.count) *
                           (is_widened ? sizeof(float) : traits(view.dtype).size);
    const uint64_t size = (bytes + 2 * kBlock - 1) / kBlock * kBlock;
    if (size > room) return {};
    (uses_npy_ ? write_widened_npy : write_pt)(path, view);
    bytes_written_ += size;
  }
  paths_by_content_.set(key, std::move(path));
  return file;
}

}  // namespace tensorprobe
