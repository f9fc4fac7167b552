#pragma once

#include <optional>

#include "tensorprobe/recording/trace.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe {

// A tensor's file, and what its record says of it. It outlasts the trace.
struct SavedTensor {
  Path file;
  TensorInfo info;
};

bool has_file(const Trace& trace, const TensorInfo& tensor);

// Nothing if it has no file, or one outside the tensor folder.
std::optional<SavedTensor> saved_tensor(const Trace& trace, const TensorInfo& tensor);

// Throws unless the file holds what the record says.
StoredTensor as_recorded(const TensorFile& file, const TensorInfo& info);

}  // namespace tensorprobe
