#include "tensorprobe/tensor/safetensors_file.h"

#include <algorithm>
#include <array>
#include <set>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

using enum DType;

struct Code {
  std::string_view name;
  DType dtype;
};
constexpr std::array<Code, 19> kCodes{{
    {"F64", kFloat64},
    {"F32", kFloat32},
    {"F16", kFloat16},
    {"BF16", kBFloat16},
    {"F8_E4M3", kFloat8E4M3FN},
    {"F8_E4M3FNUZ", kFloat8E4M3FNUZ},
    {"F8_E5M2", kFloat8E5M2},
    {"F8_E5M2FNUZ", kFloat8E5M2FNUZ},
    {"F8_E8M0", kFloat8E8M0FNU},
    {"I8", kInt8},
    {"I16", kInt16},
    {"I32", kInt32},
    {"I64", kInt64},
    {"U8", kUInt8},
    {"U16", kUInt16},
    {"U32", kUInt32},
    {"U64", kUInt64},
    {"BOOL", kBool},
    {"C64", kComplex64},
}};

constexpr std::string_view kSubByteCodes = "F4 F6_E2M3 F6_E3M2";
constexpr std::string_view kMetadata = "__metadata__";

Shape counts(const Json& stored, std::string_view name) {
  if (stored.array() == nullptr) fail("the header's entry for {} is damaged", name);
  Shape found;
  for (const Json& item : stored.items()) {
    if (item.integer() == nullptr || *item.integer() < 0) {
      fail("the header's entry for {} is damaged", name);
    }
    found.push_back(*item.integer());
  }
  return found;
}

StoredTensor described(const std::string& name, const Json& entry, uint64_t start) {
  const Shape ends = counts(entry["data_offsets"], name);
  if (ends.size() != 2 || ends[0] > ends[1]) fail("the header's entry for {} is damaged", name);
  const auto size = static_cast<uint64_t>(ends[1] - ends[0]);
  StoredTensor tensor{name, kUInt8, counts(entry["shape"], name),
                      Storage{start + static_cast<uint64_t>(ends[0]), size}};
  const std::string& type = entry["dtype"].text();
  const auto* code = std::ranges::find(kCodes, type, &Code::name);
  if (code == kCodes.end()) {
    const std::string refusal =
        fmt::format("{} has dtype '{}', which is not supported", name, type);
    if (!is_one_of(type, kSubByteCodes)) throw Error(refusal);
    // The file is sound, and its other tensors can be read.
    tensor.unpack = [refusal](const std::string& /*bytes*/) -> std::string {
      throw Error(refusal);
    };
    return tensor;
  }
  tensor.dtype = code->dtype;
  const uint64_t item_size = traits(tensor.dtype).size;
  if (size % item_size != 0 ||
      size / item_size != static_cast<uint64_t>(element_count(tensor.shape))) {
    fail("the header is damaged: {} has {} bytes, which do not fit {} {}", name, size, type,
         shape_text(tensor.shape));
  }
  return tensor;
}

}  // namespace

StoredTensors list_safetensors(const InputFile& file, Json* metadata) {
  const auto size = ByteCursor(file.read(0, sizeof(uint64_t))).read<uint64_t>();
  file.require(sizeof size, size);
  if (size > kMostHeaderBytes) fail("its header is larger than {} MiB", kMostHeaderBytes / kMiB);
  const Json header = parse_json(file.read(sizeof size, size), "its header");
  if (metadata != nullptr) *metadata = header[kMetadata];
  StoredTensors tensors;
  for (const auto& [name, entry] : header.members()) {
    if (name != kMetadata) tensors.push_back(described(name, entry, sizeof size + size));
  }
  return tensors;
}

void write_safetensors(const Path& path, const std::vector<std::pair<std::string, View>>& tensors) {
  Json::Object entries;
  size_t end = 0;
  std::set<std::string_view> names;
  for (const auto& [name, view] : tensors) {
    if (!names.insert(name).second)
      fail("{}: not written, since two tensors are named '{}'", path.string(), name);
    const auto* code = std::ranges::find(kCodes, view.dtype, &Code::dtype);
    if (code == kCodes.end())
      fail("{}: safetensors has no dtype {}", path.string(), traits(view.dtype).name);
    const size_t begin = end;
    end += static_cast<size_t>(element_count(view.shape)) * traits(view.dtype).size;
    entries.emplace_back(name,
                         Json::Object{{"dtype", code->name},
                                      {"shape", Json::Array(view.shape.begin(), view.shape.end())},
                                      {"data_offsets", Json::Array{begin, end}}});
  }
  std::string header = compact_json(entries);
  header.append((8 - header.size() % 8) % 8, ' ');
  std::string opening;
  append_little_endian(opening, uint64_t{header.size()});
  AtomicFile file(path);
  file.write(opening + header);
  for (const auto& [name, view] : tensors)
    for_each_chunk(view, [&](std::string_view chunk) { file.write(chunk); });
  file.commit();
}

}  // namespace tensorprobe
