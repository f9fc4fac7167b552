#include "tensorprobe/report/page/packer.h"

#include <libdeflate.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>

#include "tensorprobe/base/json.h"

namespace tensorprobe::page {
namespace {

// Higher levels are slower, and save only a twentieth.
constexpr int kCompressionLevel = 1;
constexpr double kLeastEstimate = 1e-37;
constexpr double kMostEstimate = 3e38;

int64_t estimate_bits(double value) {
  if (std::isnan(value)) return 0x7FC000;
  if (std::isfinite(value)) value = std::clamp(value, -kMostEstimate, kMostEstimate);
  return (std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x80) >> 8;
}

void append_little_endian(std::string& out, uint64_t value, int bytes) {
  for (int byte = 0; byte < bytes; ++byte) out += static_cast<char>(value >> (8 * byte));
}

}  // namespace

void Packer::link(size_t index, size_t here) {
  if (index == SIZE_MAX) return integer(0);
  const int64_t distance = static_cast<int64_t>(index) - static_cast<int64_t>(here);
  integer(distance < 0 ? distance : distance + 1);
}

void Packer::estimate(double value) {
  append_little_endian(numbers_, static_cast<uint64_t>(estimate_bits(value)), 3);
}

void Packer::estimate_near(double value, double known) {
  integer(estimate_bits(value) - estimate_bits(known));
}

bool Packer::can_estimate(double value) {
  const double size = std::abs(value);
  return (size >= kLeastEstimate && size <= kMostEstimate) || size == 0 || !std::isfinite(size);
}

void Packer::exact(double value) {
  append_little_endian(numbers_, std::bit_cast<uint64_t>(value), 8);
}

// 0 is the empty string, 1 the next of the array, and any other an earlier one's place plus 2.
void Packer::word(std::string_view word) {
  if (word.empty()) return count(0);
  if (const auto found = words_.find(word); found != words_.end()) return count(found->second + 2);
  words_.emplace(word, string_count_);
  text(word);
}

void Packer::text(std::string_view text) {
  count(text.empty() ? 0 : 1);
  if (text.empty()) return;
  if (string_count_++ > 0) strings_ += ',';
  append_json_string(strings_, text);
}

std::string Packer::finish() const {
  std::string plain;
  plain.reserve(strings_.size() + numbers_.size() + 6);
  append_little_endian(plain, strings_.size() + 2, 4);
  plain.append("[").append(strings_).append("]").append(numbers_);
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(kCompressionLevel), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string packed(libdeflate_zlib_compress_bound(compressor.get(), plain.size()), '\0');
  packed.resize(libdeflate_zlib_compress(compressor.get(), plain.data(), plain.size(),
                                         packed.data(), packed.size()));
  packed.shrink_to_fit();
  return packed;
}

}  // namespace tensorprobe::page
