#include "tensorprobe/capture/producers.h"

#include <bit>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

constexpr size_t kRememberedWrites = 256;

}  // namespace

TensorPlace TensorPlace::of(uintptr_t address, DType dtype, const Shape& shape,
                            const Shape& strides) {
  uint64_t key = mixed(mixed(0, address), static_cast<uint64_t>(dtype));
  for (const int64_t extent : shape) key = mixed(key, static_cast<uint64_t>(extent));
  for (const int64_t stride : strides) key = mixed(key, static_cast<uint64_t>(stride));
  const bool has_reach = strides.size() == shape.size() && element_count(shape) > 0;
  const int64_t elements = has_reach ? reach(shape, strides).highest + 1 : 0;
  return {key, address, address + static_cast<uintptr_t>(elements) * traits(dtype).size};
}

uint64_t content_hash(const Summary& summary) {
  uint64_t of_values = 0;
  uint64_t of_positions = 0;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    of_values = mixed(of_values, std::bit_cast<uint64_t>(summary.sketch[bucket]));
    of_positions = mixed(of_positions, std::bit_cast<uint64_t>(summary.positions[bucket]));
  }
  return mixed(mixed(0, of_values), of_positions);
}

void Producers::add(const TensorPlace& place, uint64_t content, std::string output, bool in_place) {
  const Entry& entry = by_place_.set(place.key, {place, content, std::move(output), ++clock_});
  if (!in_place) return;
  if (recent_writes_.size() == kRememberedWrites) recent_writes_.pop_back();
  recent_writes_.push_front(entry);
}

std::string Producers::find(const TensorPlace& place, uint64_t content) const {
  const Entry* entry = by_place_.find(place.key);
  if (entry == nullptr) return {};
  if (entry->content == content) return entry->output;
  // It may have been written through another view of the same memory.
  for (const Entry& write : recent_writes_) {
    if (write.time < entry->time) break;
    if (write.place.overlaps(place) && write.place.key != place.key) return write.output;
  }
  return {};
}

void Producers::clear() {
  by_place_.clear();
  recent_writes_.clear();
}

}  // namespace tensorprobe
