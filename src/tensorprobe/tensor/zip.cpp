#include "tensorprobe/tensor/zip.h"

#include <algorithm>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/byte_cursor.h"

namespace tensorprobe {
namespace {

constexpr uint32_t kLocalHeader = 0x04034B50;
constexpr uint32_t kDirectoryEntry = 0x02014B50;
constexpr uint32_t kEnd64 = 0x06064B50;
constexpr uint32_t kEnd64Locator = 0x07064B50;
constexpr uint32_t kEnd = 0x06054B50;
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kPaddingField = 0x4246;
constexpr uint16_t kVersion = 45;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kEarliestDate = 0x21;
constexpr size_t kLocalHeaderSize = 30;
constexpr size_t kCrcPosition = 14;
constexpr size_t kEndSize = 22;
constexpr size_t kEnd64Size = 56;
constexpr size_t kEnd64LocatorSize = 20;
constexpr size_t kAlignment = 64;

uint32_t narrow(uint64_t value) {
  return static_cast<uint32_t>(std::min<uint64_t>(value, kSeeZip64));
}

// The extra field that holds those of the values that 32 bits cannot.
std::string zip64_field(std::initializer_list<uint64_t> values) {
  std::string payload;
  for (const uint64_t value : values) {
    if (value >= kSeeZip64) append_little_endian(payload, value);
  }
  std::string field;
  if (!payload.empty()) {
    append_little_endian(field, kZip64Field, static_cast<uint16_t>(payload.size()));
  }
  return field + payload;
}

void read_zip64_field(std::string_view extra, std::initializer_list<uint64_t*> values) {
  for (ByteCursor fields(extra); fields.remaining() >= 2 * sizeof(uint16_t);) {
    const auto id = fields.read<uint16_t>();
    ByteCursor payload(fields.take(fields.read<uint16_t>()));
    if (id != kZip64Field) continue;
    for (uint64_t* value : values) {
      if (*value == kSeeZip64) *value = payload.read<uint64_t>();
    }
  }
}

void expect_signature(ByteCursor& cursor, uint32_t signature) {
  if (cursor.read<uint32_t>() != signature) fail("the zip archive is damaged");
}

struct Directory {
  uint64_t entries;
  uint64_t size;
  uint64_t position;
};

// The record at the end may be followed by a comment, but hardly ever is.
uint64_t find_end(const InputFile& file, uint64_t start, uint64_t size) {
  for (const uint64_t comment : {0, 0xFFFF}) {
    const uint64_t tail = std::min(size, kEndSize + comment);
    const size_t found = file.read(start + size - tail, tail).rfind("PK\5\6");
    if (found != std::string::npos) return start + size - tail + found;
  }
  fail("not a zip archive, or cut short");
}

Directory find_directory(const InputFile& file, uint64_t start, uint64_t size) {
  file.require(start, size);
  const uint64_t end = find_end(file, start, size);
  const uint64_t before = std::min(end, kEnd64LocatorSize);
  const std::string tail = file.read(end - before, before + kEndSize);
  if (ByteCursor locator(tail);
      before == kEnd64LocatorSize && locator.read<uint32_t>() == kEnd64Locator) {
    locator.take(4);
    const std::string bytes = file.read(start + locator.read<uint64_t>(), kEnd64Size);
    ByteCursor record(bytes);
    expect_signature(record, kEnd64);
    record.take(28);
    return {record.read<uint64_t>(), record.read<uint64_t>(), record.read<uint64_t>()};
  }
  ByteCursor record(tail, before + 10);
  return {record.read<uint16_t>(), record.read<uint32_t>(), record.read<uint32_t>()};
}

}  // namespace

std::string ZipWriter::shared_fields(const Entry& entry, size_t extra_size) {
  std::string fields;
  append_little_endian(fields, kVersion, /*flags*/ uint16_t{0}, kStored, /*time*/ uint16_t{0},
                       kEarliestDate, entry.crc, narrow(entry.size), narrow(entry.size),
                       static_cast<uint16_t>(entry.name.size()), static_cast<uint16_t>(extra_size));
  return fields;
}

void ZipWriter::begin(std::string_view name, uint64_t size) {
  entries_.push_back({std::string(name), size, file_.size(), 0});
  std::string extra = zip64_field({size, size});
  const uint64_t unpadded = file_.size() + kLocalHeaderSize + name.size() + extra.size() + 4;
  const auto padding = static_cast<uint16_t>((kAlignment - unpadded % kAlignment) % kAlignment);
  append_little_endian(extra, kPaddingField, padding);
  extra.append(padding, '\0');
  std::string header;
  append_little_endian(header, kLocalHeader);
  file_.write(header.append(shared_fields(entries_.back(), extra.size())).append(name) + extra);
}

void ZipWriter::append(std::string_view bytes) {
  if (bytes.empty()) return;
  entries_.back().crc = crc_of(bytes, entries_.back().crc);
  file_.write(bytes);
}

void ZipWriter::end() {
  std::string crc;
  append_little_endian(crc, entries_.back().crc);
  file_.overwrite(entries_.back().position + kCrcPosition, crc);
}

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  begin(name, bytes.size());
  append(bytes);
  end();
}

void ZipWriter::finish() {
  const uint64_t position = file_.size();
  std::string out;
  for (const Entry& entry : entries_) {
    const std::string extra = zip64_field({entry.size, entry.size, entry.position});
    append_little_endian(out, kDirectoryEntry, kVersion);
    out += shared_fields(entry, extra.size());
    out.append(10, '\0');  // Comment length, disk and attributes.
    append_little_endian(out, narrow(entry.position));
    out.append(entry.name).append(extra);
  }
  const uint64_t size = out.size();
  const uint64_t count = entries_.size();
  if (position >= kSeeZip64) {
    append_little_endian(out, kEnd64, /*bytes that follow*/ uint64_t{44}, kVersion, kVersion,
                         /*disks*/ uint64_t{0}, count, count, size, position);
    append_little_endian(out, kEnd64Locator, /*disk*/ uint32_t{0}, position + size,
                         /*disks*/ uint32_t{1});
  }
  const auto short_count = static_cast<uint16_t>(count);
  append_little_endian(out, kEnd, /*disks*/ uint32_t{0}, short_count, short_count, narrow(size),
                       narrow(position), /*comment length*/ uint16_t{0});
  file_.write(out);
}

ZipReader::ZipReader(const InputFile& file, uint64_t start, uint64_t size)
    : file_(file), start_(start) {
  const Directory directory = find_directory(file, start, size);
  if (directory.entries > kMostArchiveEntries || directory.size > kMostHeaderBytes) {
    fail("the archive lists {} entries in {} bytes, which is beyond the limit", directory.entries,
         directory.size);
  }
  const std::string listing = file.read(start + directory.position, directory.size);
  ByteCursor cursor(listing);
  for (uint64_t index = 0; index < directory.entries; ++index) {
    Entry entry{};
    expect_signature(cursor, kDirectoryEntry);
    cursor.take(4);
    if ((cursor.read<uint16_t>() & kEncryptedFlag) != 0) fail("the archive is encrypted");
    entry.method = cursor.read<uint16_t>();
    cursor.take(4);
    entry.crc = cursor.read<uint32_t>();
    entry.stored_size = cursor.read<uint32_t>();
    entry.size = cursor.read<uint32_t>();
    const auto name_size = cursor.read<uint16_t>();
    const auto extra_size = cursor.read<uint16_t>();
    const auto comment_size = cursor.read<uint16_t>();
    cursor.take(8);
    entry.position = cursor.read<uint32_t>();
    const std::string_view name = cursor.take(name_size);
    read_zip64_field(cursor.take(extra_size), {&entry.size, &entry.stored_size, &entry.position});
    cursor.take(comment_size);
    if (index == 0) root_ = name.substr(0, name.find('/') + 1);
    entries_.emplace(name, entry);
  }
}

Storage ZipReader::locate(const std::string& name) const {
  if (!contains(name)) fail("the archive has no entry {}", name);
  const Entry& entry = entries_.at(name);
  const std::string header = file_.read(start_ + entry.position, kLocalHeaderSize);
  ByteCursor cursor(header);
  expect_signature(cursor, kLocalHeader);
  cursor.take(22);
  const uint64_t name_size = cursor.read<uint16_t>();
  const uint64_t position =
      start_ + entry.position + kLocalHeaderSize + name_size + cursor.read<uint16_t>();
  file_.require(position, entry.stored_size);
  if (entry.method == kStored || entry.stored_size == 0)
    return {position, entry.stored_size, 0, entry.crc};
  if (entry.method != kDeflated) {
    fail("entry {} uses compression method {}, which is not supported", name, entry.method);
  }
  return {position, entry.size, entry.stored_size, entry.crc};
}

std::string ZipReader::read(const std::string& name, uint64_t most_bytes) const {
  const Storage storage = locate(name);
  if (storage.size > most_bytes) {
    fail("entry {} is too large: it has {} bytes, and the limit is {}", name, storage.size,
         most_bytes);
  }
  return read_storage(file_, storage);
}

}  // namespace tensorprobe
