#include "tensorprobe/tensor/ascend_file.h"

#include <map>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/ascend_tiles.h"
#include "tensorprobe/tensor/protobuf.h"

namespace tensorprobe {
namespace {

constexpr uint64_t kInt4 = 28;
constexpr uint64_t kOutputField = 3;
constexpr uint64_t kInputField = 4;

using protobuf::Field;
using protobuf::read_field;
using protobuf::read_shape;

struct Entry {
  uint64_t dtype = 0;
  uint64_t format = 0;
  uint64_t size = 0;
  Shape shape;
  Shape original_shape;
};

Entry read_entry(std::string_view message, bool is_output) {
  const uint64_t size_field = is_output ? 6 : 5;
  Entry entry;
  for (ByteCursor cursor(message); !cursor.at_end();) {
    const Field field = read_field(cursor);
    if (field.number == 1) entry.dtype = field.value;
    if (field.number == 2) entry.format = field.value;
    if (field.number == 3) entry.shape = read_shape(field.bytes);
    if (field.number == size_field) entry.size = field.value;
    if (field.number == size_field + 1) entry.original_shape = read_shape(field.bytes);
  }
  return entry;
}

DType dtype_of(uint64_t code) {
  using enum DType;
  static const std::map<uint64_t, DType> known{
      {1, kFloat32},    {2, kFloat16},     {3, kInt8},      {4, kUInt8},
      {5, kInt16},      {6, kUInt16},      {7, kInt32},     {8, kInt64},
      {9, kUInt32},     {10, kUInt64},     {11, kBool},     {12, kFloat64},
      {16, kComplex64}, {17, kComplex128}, {27, kBFloat16}, {kInt4, kInt8}};
  if (!known.contains(code)) fail("dtype number {} is not supported", code);
  return known.at(code);
}

// The low half of a byte comes first.
std::string widen_int4(std::string_view packed) {
  std::string wide;
  for (const char letter : packed) {
    const auto byte = static_cast<uint8_t>(letter);
    for (const int half : {byte & 0xF, byte >> 4}) wide += static_cast<char>((half ^ 8) - 8);
  }
  return wide;
}

StoredTensor describe(const Entry& entry, std::string name, uint64_t position) {
  StoredTensor tensor{std::move(name), dtype_of(entry.dtype), entry.shape, {position, entry.size}};
  const std::optional<Tiling> tiling = find_tiling(entry.format, entry.shape, entry.original_shape);
  const bool is_packed = entry.dtype == kInt4;
  if (!tiling && !is_packed) return tensor;
  if (tiling) tensor.shape = entry.original_shape;
  tensor.unpack = [tiling, is_packed, size = traits(tensor.dtype).size](std::string bytes) {
    if (is_packed) bytes = widen_int4(bytes);
    return tiling ? untile(*tiling, bytes, size) : bytes;
  };
  return tensor;
}

}  // namespace

StoredTensors list_ascend_dump(const InputFile& file) {
  const auto size = ByteCursor(file.read(0, sizeof(uint64_t))).read<uint64_t>();
  if (size > kMostHeaderBytes) fail("it has no such header");
  const std::string header = file.read(sizeof size, size);
  StoredTensors tensors;
  uint64_t position = sizeof size + size;
  for (const uint64_t side : {kInputField, kOutputField}) {
    uint64_t index = 0;
    for (ByteCursor cursor(header); !cursor.at_end();) {
      const Field field = read_field(cursor);
      if (field.number != side) continue;
      if (index == kMostArchiveEntries) fail("it lists more than {} tensors", kMostArchiveEntries);
      const Entry entry = read_entry(field.bytes, side == kOutputField);
      const std::string name =
          fmt::format("{}.{}", side == kOutputField ? "output" : "input", index++);
      file.require(position, entry.size);
      // An optional input that was not given has no bytes.
      if (entry.size > 0) tensors.push_back(describe(entry, name, position));
      position += entry.size;
    }
  }
  if (tensors.empty()) fail("its header lists no tensor");
  return tensors;
}

}  // namespace tensorprobe
