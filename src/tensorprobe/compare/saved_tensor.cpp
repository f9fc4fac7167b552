#include "tensorprobe/compare/saved_tensor.h"

#include "tensorprobe/base/error.h"

namespace tensorprobe {

// msprobe names a file for every tensor in that task, and saves just those of the calls it caught.
bool has_file(const Trace& trace, const TensorInfo& tensor) {
  if (tensor.data_name.empty() || !parse_dtype(tensor.dtype)) return false;
  return trace.is_ours || trace.task != "overflow_check" ||
         tensor.data_name.find('/') != std::string::npos || path_exists(trace.tensor_path(tensor));
}

StoredTensor as_recorded(const TensorFile& file, const TensorInfo& info) {
  StoredTensor tensor = file.only();
  const DType dtype = *parse_dtype(info.dtype);
  if (dtype == DType::kHiFloat8 && tensor.dtype == DType::kUInt8) tensor.dtype = dtype;
  const bool is_widened = tensor.dtype == DType::kFloat32 && info.data_name.ends_with(".npy") &&
                          traits(dtype).category == DTypeClass::kFloat;
  if (tensor.shape != info.shape || (dtype != tensor.dtype && !is_widened)) {
    fail("{}: holds {} {}, but its record says {} {}", file.file().path().string(),
         traits(tensor.dtype).name, shape_text(tensor.shape), info.dtype, shape_text(info.shape));
  }
  return tensor;
}

std::optional<SavedTensor> saved_tensor(const Trace& trace, const TensorInfo& tensor) {
  try {
    if (has_file(trace, tensor)) return SavedTensor{trace.tensor_path(tensor), tensor};
  } catch (const Error&) {
    // Whoever reads the values reports it.
  }
  return std::nullopt;
}

}  // namespace tensorprobe
