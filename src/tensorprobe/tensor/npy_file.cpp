#include "tensorprobe/tensor/npy_file.h"

#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {

bool has_npy_dtype(DType dtype) {
  const DTypeTraits& type = traits(dtype);
  return type.is_exact() || dtype == DType::kFloat16 ||
         traits(type.component).size >= sizeof(float);
}

void write_npy(const Path& path, const View& view) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr std::string_view kKinds = "fiubc";  // In the order of DTypeClass.
  constexpr size_t kAlignment = 64;
  const DTypeTraits& type = traits(view.dtype);
  std::string extents;
  for (const int64_t extent : view.shape) extents += std::to_string(extent) + ",";
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({})}}",
                                   type.size == 1 ? '|' : '<',
                                   kKinds[static_cast<size_t>(type.category)], type.size, extents);
  const size_t used = kMagic.size() + sizeof(uint16_t) + header.size() + 1;
  header.append((kAlignment - used % kAlignment) % kAlignment, ' ') += '\n';

  std::string opening(kMagic);
  append_little_endian(opening, static_cast<uint16_t>(header.size()));
  AtomicFile file(path);
  file.write(opening + header);
  for_each_chunk(view, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

}  // namespace tensorprobe
