#include "tensorprobe/tensor/ckpt_file.h"

#include <zlib.h>

#include "tensorprobe/tensor/protobuf.h"
#include "tensorprobe/tensor/storage_crc.h"

namespace tensorprobe {
namespace {

using protobuf::Field;
using protobuf::read_field;

constexpr char kFirstField = 0x0A;  // Field 1, with a length.
constexpr std::string_view kCrcMark = "crc_num";
constexpr size_t kCrcBytes = 10;  // Big-endian.
constexpr size_t kTrailerBytes = kCrcMark.size() + kCrcBytes;

// The first byte tells AES-GCM, AES-CBC and SM4-CBC apart.
bool is_encrypted(std::string_view opening) {
  return opening.size() >= 4 && opening.substr(1, 3) == "\x5E\x3A\x7F" &&
         std::string_view("\xD8\xD9\xDA").find(opening[0]) != std::string_view::npos;
}

void check_sum(bool agrees) {
  if (!agrees) fail("the file is damaged: its checksum does not match");
}

// One `Checkpoint.Value`.
struct Message {
  std::string_view name;
  std::string_view type;
  Shape shape;
  std::string_view content;
  bool is_table = false;
};

Message read_message(ByteCursor& file) {
  const Field whole = read_field(file);
  if (whole.number != 1 || !whole.has_bytes) fail("the file is damaged");
  Message message;
  std::string_view tensor;
  for (ByteCursor cursor(whole.bytes); !cursor.at_end();) {
    const Field field = read_field(cursor);
    if (field.number == 1) message.name = field.bytes;
    if (field.number == 2) tensor = field.bytes;
    message.is_table |= field.number == 3;
  }
  message.shape = protobuf::read_shape(tensor);
  for (ByteCursor cursor(tensor); !cursor.at_end();) {
    const Field field = read_field(cursor);
    if (field.number == 2) message.type = field.bytes;
    if (field.number == 3) message.content = field.bytes;
  }
  if (!message.is_table && message.type.empty()) fail("the file is damaged");
  return message;
}

std::optional<DType> dtype_of(std::string_view name) {
  if (name == "Int4") return DType::kInt8;  // MindSpore counts a pair as one element.
  if (name == "Float8E4M3FN") return DType::kFloat8E4M3FN;
  if (name == "Float8E5M2") return DType::kFloat8E5M2;
  return parse_dtype(name);
}

CkptEntry entry_of(const Message& message) {
  CkptEntry entry{.name = std::string(message.name), .shape = message.shape};
  const std::optional<DType> dtype = dtype_of(message.type);
  entry.dtype = dtype.value_or(entry.dtype);
  if (message.is_table) {
    entry.refusal = "it is a MapParameter, whose rows are in no order";
  } else if (!dtype) {
    entry.refusal = fmt::format("its dtype '{:.40}' is not supported", message.type);
  }
  // Older versions write a scalar's shape in this way.
  if (entry.shape == Shape{0} && !message.content.empty()) entry.shape.clear();
  return entry;
}

void check_slices(CkptEntry& entry) {
  const uint64_t item_size = traits(entry.dtype).size;
  uint64_t stored = 0;
  for (const Storage& slice : entry.slices) {
    if (slice.size % item_size != 0) entry.refusal = "it is damaged: a slice ends in an element";
    stored += slice.size / item_size;
  }
  const auto count = static_cast<uint64_t>(element_count(entry.shape));
  if (stored != count) {
    entry.refusal =
        fmt::format("the file is cut short or damaged: it has {} of {} elements", stored, count);
  }
}

std::string_view checked_messages(const InputFile& file, std::string_view bytes) {
  if (bytes.size() < kTrailerBytes) return bytes;
  const std::string_view trailer = bytes.substr(bytes.size() - kTrailerBytes);
  if (!trailer.starts_with(kCrcMark)) return bytes;
  bytes.remove_suffix(kTrailerBytes);
  uint32_t stored = 0;
  for (const char byte : trailer.substr(kCrcMark.size()))
    stored = stored << 8 | static_cast<uint8_t>(byte);
  check_sum(stored == crc_of(file, {0, bytes.size()}));
  return bytes;
}

StoredTensor joined(const CkptEntry& entry) {
  StoredTensor tensor{entry.name, entry.dtype, entry.shape};
  if (entry.slices.empty()) return tensor;
  const uint64_t start = entry.slices.front().position;
  tensor.storage = {start, entry.slices.back().position + entry.slices.back().size - start};
  if (entry.slices.size() == 1) return tensor;
  tensor.unpack = [start, slices = entry.slices](std::string bytes) {
    size_t end = 0;
    for (const Storage& slice : slices) {
      std::memmove(bytes.data() + end, bytes.data() + (slice.position - start), slice.size);
      end += slice.size;
    }
    bytes.resize(end);
    return bytes;
  };
  return tensor;
}

// Python's bytes() of an integer scalar is so many zeros, and those are what MindSpore sums.
uint32_t with_zeros(uint32_t crc, const InputFile& file, const Storage& scalar) {
  int64_t count = 0;
  file.read(scalar.position,
            {reinterpret_cast<char*>(&count), std::min<size_t>(sizeof count, scalar.size)});
  return ~static_cast<uint32_t>(crc32_combine(~crc, 0, std::max<int64_t>(count, 0)));
}

}  // namespace

bool is_ckpt_opening(std::string_view opening) {
  if (is_encrypted(opening)) return true;
  if (!opening.starts_with(kFirstField)) return false;
  size_t end = 1;
  while (end < opening.size() && static_cast<uint8_t>(opening[end]) >= 0x80) ++end;
  // Other formats start with the 64-bit size of a header, and have zeros where a name is here.
  return end + 2 < opening.size() && opening[end + 1] == kFirstField && opening[end + 2] != 0;
}

std::vector<CkptEntry> read_ckpt_entries(const InputFile& file) {
  const MappedFile mapped(file);
  if (is_encrypted(mapped.bytes()))
    fail("the file is encrypted; load it with its dec_key, and save it without a key");
  std::vector<CkptEntry> entries;
  Message last;
  size_t count = 0;
  for (ByteCursor cursor(checked_messages(file, mapped.bytes())); !cursor.at_end();) {
    Message message = read_message(cursor);
    if (++count > kMostArchiveEntries) fail("it lists more than {} tensors", kMostArchiveEntries);
    // Each header brings some pages around it into memory.
    if (count % 64 == 0) mapped.release_memory();
    if (message.type == "str") continue;
    if (entries.empty() || message.name != last.name) {
      entries.push_back(entry_of(message));
    } else if (message.type != last.type || message.shape != last.shape) {
      entries.back().refusal = "it is damaged: its slices differ in dtype or shape";
    }
    if (!message.content.empty()) {
      const auto position = static_cast<uint64_t>(message.content.data() - mapped.bytes().data());
      entries.back().slices.push_back({position, message.content.size()});
    }
    last = std::move(message);
  }
  for (CkptEntry& entry : entries) {
    if (entry.refusal.empty()) check_slices(entry);
  }
  if (entries.empty()) fail("the file holds no tensor");
  return entries;
}

StoredTensors list_ckpt(const InputFile& file) {
  StoredTensors tensors;
  for (const CkptEntry& entry : read_ckpt_entries(file)) {
    if (!entry.refusal.empty()) fail("{}: {}", entry.name, entry.refusal);
    tensors.push_back(joined(entry));
  }
  return tensors;
}

void check_mindspore_crc(const InputFile& file, StoredTensors tensors, std::string_view crc_num) {
  std::ranges::sort(tensors, {}, &StoredTensor::name);
  uint32_t crc = 0;
  for (const StoredTensor& tensor : tensors) {
    const DTypeClass category = traits(tensor.dtype).category;
    const bool is_integer = category == DTypeClass::kSigned || category == DTypeClass::kUnsigned;
    crc = crc_of(tensor.name, crc);
    crc = is_integer && tensor.shape.empty() ? with_zeros(crc, file, tensor.storage)
                                             : crc_of(file, tensor.storage, crc);
  }
  check_sum(std::to_string(crc) == crc_num);
}

}  // namespace tensorprobe
