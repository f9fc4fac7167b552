#include "tensorprobe/tensor/protobuf.h"

#include "tensorprobe/base/limits.h"

namespace tensorprobe::protobuf {
namespace {

uint64_t read_varint(ByteCursor& cursor) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = cursor.read<uint8_t>();
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail("a header is damaged");
}

}  // namespace

Field read_field(ByteCursor& cursor) {
  const uint64_t tag = read_varint(cursor);
  switch (tag & 7) {
    case 0:
      return {tag >> 3, read_varint(cursor)};
    case 1:
      return {tag >> 3, cursor.read<uint64_t>()};
    case 2:
      return {tag >> 3, 0, cursor.take(read_varint(cursor)), true};
    case 5:
      return {tag >> 3, cursor.read<uint32_t>()};
    default:
      fail("a header is damaged");
  }
}

Shape read_shape(std::string_view message) {
  Shape shape;
  const auto add = [&](uint64_t extent) {
    if (shape.size() == kMostAxes) fail("a shape has more than {} axes", kMostAxes);
    shape.push_back(static_cast<int64_t>(extent));
  };
  for (ByteCursor cursor(message); !cursor.at_end();) {
    const Field field = read_field(cursor);
    if (field.number != 1) continue;
    if (!field.has_bytes) add(field.value);
    for (ByteCursor packed(field.bytes); !packed.at_end();) add(read_varint(packed));
  }
  row_major_strides(shape);  // Refuses an impossible shape.
  return shape;
}

}  // namespace tensorprobe::protobuf
