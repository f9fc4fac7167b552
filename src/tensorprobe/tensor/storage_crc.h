#pragma once

#include <algorithm>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/storage.h"

namespace tensorprobe {

// The CRC-32 of the bytes as they lie in the file, which are read a piece at a time.
inline uint32_t crc_of(const InputFile& file, const Storage& storage, uint32_t crc_so_far = 0) {
  std::string bytes(std::min(kMiB, storage.size), '\0');
  for (uint64_t done = 0; done < storage.size; done += bytes.size()) {
    bytes.resize(std::min<uint64_t>(bytes.size(), storage.size - done));
    file.read(storage.position + done, bytes);
    crc_so_far = crc_of(bytes, crc_so_far);
  }
  return crc_so_far;
}

}  // namespace tensorprobe
