#include "tensorprobe/capture/producers.h"

#include <span>

namespace tensorprobe {
namespace {

constexpr size_t kRememberedWrites = 256;
constexpr size_t kRememberedPlaces = size_t{1} << 20;

template <typename Range>
uint64_t mixed(uint64_t seed, const Range& range) {
  const auto bytes = std::as_bytes(std::span(range));
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return seed * 0x9E3779B97F4A7C15 + std::hash<std::string_view>()(text);
}

}  // namespace

TensorIdentity TensorIdentity::of(uintptr_t address, const Shape& strides, const View& view,
                                  const Summary& summary) {
  const uint64_t typed = address * kDTypeCount + static_cast<uint64_t>(view.dtype);
  const bool has_reach = summary.count > 0 && strides.size() == view.shape.size();
  const auto elements = has_reach ? reach(view.shape, strides).highest + 1 : 0;
  return {mixed(mixed(typed, view.shape), strides),
          mixed(mixed(0, summary.sketch), summary.positions), address,
          address + static_cast<uintptr_t>(elements) * traits(view.dtype).size};
}

void Producers::add(const TensorIdentity& tensor, const std::string& output, bool in_place) {
  if (by_place_.size() >= kRememberedPlaces) by_place_.clear();
  const Entry& entry = by_place_[tensor.place] = {tensor, output, ++clock_};
  if (!in_place) return;
  if (recent_writes_.size() == kRememberedWrites) recent_writes_.pop_back();
  recent_writes_.push_front(entry);
}

std::string Producers::find(const TensorIdentity& tensor) const {
  const auto found = by_place_.find(tensor.place);
  if (found == by_place_.end()) return {};
  const Entry& entry = found->second;
  if (entry.tensor.content == tensor.content) return entry.output;
  // It may have been written through another view of the same memory.
  for (const Entry& write : recent_writes_) {
    if (write.time < entry.time) break;
    const bool overlaps = write.tensor.begin < tensor.end && tensor.begin < write.tensor.end;
    if (overlaps && write.tensor.place != tensor.place) return write.output;
  }
  return {};
}

}  // namespace tensorprobe
