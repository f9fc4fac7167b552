#include "tensorprobe/kernels/widened_npy.h"

#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/npy_file.h"

namespace tensorprobe {

void write_widened_npy(const Path& path, const View& view) {
  if (has_npy_dtype(view.dtype)) return write_npy(path, view);
  const DTypeTraits& type = traits(view.dtype);
  const bool is_complex = type.category == DTypeClass::kComplex;
  const int64_t count = element_count(view.shape);
  std::vector<float> values(static_cast<size_t>(is_complex ? 2 * count : count));
  if (count > 0)
    decode(type.component, ElementReader(view).read(0, count), values.size(), values.data());
  write_npy(path, contiguous_view(values.data(), is_complex ? DType::kComplex64 : DType::kFloat32,
                                  view.shape));
}

}  // namespace tensorprobe
