#pragma once

#include <string>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/recent_map.h"
#include "tensorprobe/kernels/summary.h"

namespace tensorprobe {

// Saves tensors as files. One that equals a tensor of this step or the last is a hard link.
class TensorStore {
 public:
  // The folder is created when the first tensor is saved. The files are .npy or .pt.
  void begin_step(Path folder, bool uses_npy);

  // `summary` is the view's, with its CRC. Returns the file's name, or nothing if the file would
  // take more than `room` bytes.
  std::string save(std::string_view name, const View& view, const Summary& summary, uint64_t room);

  uint64_t bytes_written() const { return bytes_written_; }

 private:
  Path folder_;
  bool has_folder_ = false;
  bool uses_npy_ = false;
  RecentMap<std::string, std::string, size_t{1} << 15> paths_by_content_;
  uint64_t bytes_written_ = 0;
};

}  // namespace tensorprobe
