#include "tensorprobe/tensor/npy_file.h"

#include <algorithm>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
constexpr std::string_view kKinds = "fiubc";  // In the order of DTypeClass.

// What follows a key in the header, which is a dict as Python prints it.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) fail("the header has no {}", key);
  return trimmed(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos)
    fail("the header is damaged");
  Shape shape;
  for (text = trimmed(text.substr(1, text.find(')') - 1)); !text.empty();) {
    const std::string_view part = text.substr(0, text.find(','));
    const std::optional<int64_t> extent = parse_index(trimmed(part.substr(0, part.find('L'))));
    if (!extent) fail("the header is damaged");
    shape.push_back(*extent);
    text = trimmed(text.substr(std::min(text.size(), part.size() + 1)));
  }
  return shape;
}

DType parse_code(std::string_view code) {
  // As NumPy saves that of ml_dtypes, and MindSpore's dumper its own.
  if (code == "V2" || code == "E2") return DType::kBFloat16;
  for (size_t index = 0; index < kDTypeCount; ++index) {
    const auto dtype = static_cast<DType>(index);
    const DTypeTraits& type = traits(dtype);
    if (has_npy_dtype(dtype) &&
        code == fmt::format("{}{}", kKinds[static_cast<size_t>(type.category)], type.size)) {
      return dtype;
    }
  }
  if (code.starts_with('O')) fail("the array holds pickled objects, which are never loaded");
  fail("arrays of dtype '{:.20}' are not supported", code);
}

std::string swap_bytes(std::string bytes, size_t size) {
  for (size_t at = 0; at + size <= bytes.size(); at += size)
    std::reverse(&bytes[at], &bytes[at + size]);
  return bytes;
}

}  // namespace

bool has_npy_dtype(DType dtype) {
  const DTypeTraits& type = traits(dtype);
  return type.is_exact() || dtype == DType::kFloat16 ||
         traits(type.component).size >= sizeof(float);
}

void write_npy(const Path& path, const View& view) {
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

StoredTensors list_npy(const InputFile& file) {
  const std::string opening = file.read(0, kMagic.size() + sizeof(uint32_t));
  if (!opening.starts_with(kMagic.substr(0, 6))) fail("not a NumPy array file");
  const int version = static_cast<uint8_t>(opening[6]);
  if (version < 1 || version > 3) fail("version {} of NumPy's format is not supported", version);
  ByteCursor cursor(opening, kMagic.size());
  const bool is_short = version == 1;
  const uint64_t size = is_short ? cursor.read<uint16_t>() : cursor.read<uint32_t>();
  if (size > kMiB) fail("its header is larger than 1 MiB");
  const uint64_t start = opening.size() - (is_short ? 2 : 0);
  const std::string header = file.read(start, size);

  std::string_view type = value_of(header, "descr");
  if (type.size() < 3 || (type[0] != '\'' && type[0] != '"'))
    fail("arrays of records are not supported");
  type = type.substr(1, type.find(type[0], 2) - 1);
  StoredTensor tensor{{},
                      parse_code(type.substr(1)),
                      parse_shape(value_of(header, "shape")),
                      Storage{start + size, file.size() - start - size}};
  if (value_of(header, "fortran_order").starts_with("True")) {
    tensor.strides = row_major_strides(Shape(tensor.shape.rbegin(), tensor.shape.rend()));
    std::ranges::reverse(tensor.strides);
  }
  if (type[0] == '>') {
    tensor.unpack = [part = traits(traits(tensor.dtype).component).size](std::string bytes) {
      return swap_bytes(std::move(bytes), part);
    };
  }
  return {std::move(tensor)};
}

}  // namespace tensorprobe
