#include "tensorprobe/tensor/storage.h"

#include <libdeflate.h>

#include <memory>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"

namespace tensorprobe {
namespace {

constexpr uint64_t kDeflateBestRatio = 1032;

std::string inflate(const InputFile& file, const Storage& storage) {
  if (!may_expand(storage.deflated_size, storage.size)) {
    fail("an entry of {} bytes would expand to {}, which is beyond the limit",
         storage.deflated_size, storage.size);
  }
  if (storage.size / kDeflateBestRatio > storage.deflated_size) fail("the zip archive is damaged");
  const std::string stored = file.read(storage.position, storage.deflated_size);
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  std::string bytes(storage.size, '\0');
  if (!inflater ||
      libdeflate_deflate_decompress(inflater.get(), stored.data(), stored.size(), bytes.data(),
                                    bytes.size(), nullptr) != LIBDEFLATE_SUCCESS) {
    fail("a compressed entry is damaged");
  }
  return bytes;
}

}  // namespace

std::string read_storage(const InputFile& file, const Storage& storage) {
  std::string bytes = storage.deflated_size > 0 ? inflate(file, storage)
                                                : file.read(storage.position, storage.size);
  check_crc(storage, crc_of(bytes));
  return bytes;
}

void check_crc(const Storage& storage, uint32_t crc) {
  if (storage.crc != 0 && storage.crc != crc) {
    fail("an entry is damaged: its checksum does not match");
  }
}

uint32_t crc_of(std::string_view bytes, uint32_t crc_so_far) {
  return bytes.empty() ? crc_so_far : libdeflate_crc32(crc_so_far, bytes.data(), bytes.size());
}

}  // namespace tensorprobe
