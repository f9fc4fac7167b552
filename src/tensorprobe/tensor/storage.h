#pragma once

#include <string>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// Where some bytes lie in a file, and how they are kept there.
struct Storage {
  uint64_t position = 0;
  uint64_t size = 0;
  uint64_t deflated_size = 0;  // 0 unless they are compressed.
  uint32_t crc = 0;            // 0 where there is none: PyTorch can be told not to compute it.
};

// The bytes, inflated and checked.
std::string read_storage(const InputFile& file, const Storage& storage);

// Throws if the storage has a checksum, and it is not this one.
void check_crc(const Storage& storage, uint32_t crc);
uint32_t crc_of(std::string_view bytes, uint32_t crc_so_far = 0);

}  // namespace tensorprobe
