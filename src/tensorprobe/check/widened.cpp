#include "tensorprobe/check/widened.h"

#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {

std::vector<double> widened(const View& view) {
  const DType part = traits(view.dtype).component;
  const size_t parts = traits(view.dtype).size / traits(part).size;
  std::vector<double> values(static_cast<size_t>(element_count(view.shape)) * parts);
  double* next = values.data();
  for_each_chunk(view, [&](std::string_view bytes) {
    const size_t count = bytes.size() / traits(part).size;
    decode(part, reinterpret_cast<const std::byte*>(bytes.data()), count, next);
    next += count;
  });
  return values;
}

}  // namespace tensorprobe
