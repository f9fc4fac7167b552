#pragma once

#include <string>
#include <unordered_map>

#include "tensorprobe/base/files.h"
#include "tensorprobe/kernels/summary.h"

namespace tensorprobe {

// Saves tensors as .pt files. One that equals a tensor of this step or the last is a hard link.
class TensorStore {
 public:
  // The folder is created when the first tensor is saved.
  void begin_step(Path folder);

  // `summary` is the view's, with its CRC. Returns the file's name.
  std::string save(std::string_view name, const View& view, const Summary& summary);

 private:
  Path folder_;
  std::unordered_map<std::string, Path> this_step_;
  std::unordered_map<std::string, Path> last_step_;
};

}  // namespace tensorprobe
