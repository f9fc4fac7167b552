#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensorprobe/tensor/storage.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// What a file says about one of its tensors. Nothing of it has been checked yet.
struct StoredTensor {
  std::string name;  // Empty if the file is just this tensor.
  DType dtype = DType::kFloat32;
  Shape shape;
  Storage storage;
  Shape strides;       // Empty for row-major order.
  int64_t offset = 0;  // Of the first element, in elements.

  // For bytes that are not the elements as they are: in tiles, packed, or big-endian.
  std::function<std::string(std::string)> unpack;
};
using StoredTensors = std::vector<StoredTensor>;

}  // namespace tensorprobe
