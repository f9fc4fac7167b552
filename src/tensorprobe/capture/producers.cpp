#include "tensorprobe/capture/producers.h"

#include <bit>
#include <utility>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

constexpr size_t kRememberedWrites = 256;
constexpr size_t kGenerationSize = size_t{1} << 16;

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

Fingerprint Fingerprint::of(const Summary& summary, uint64_t content,
                            const std::optional<Placement>& placement) {
  Fingerprint made{content, 0, static_cast<uint64_t>(summary.nan_count)};
  for (const Number& extreme : {summary.max, summary.min}) {
    made.extremes = mixed(made.extremes, std::bit_cast<uint64_t>(to_double(extreme)));
  }
  if (!placement) return made;
  for (const Shape* part : {&placement->global_shape, &placement->offset}) {
    for (const int64_t number : *part) {
      made.indices = mixed(made.indices, static_cast<uint64_t>(number));
    }
  }
  return made;
}

void Producers::add(const TensorPlace& place, Fingerprint content, std::string_view output,
                    bool in_place) {
  auto& [young, old] = generations_;
  if (!young || young->additions == kGenerationSize) {
    old = std::exchange(young, std::make_unique<Generation>());
  }
  ++young->additions;
  auto* text = static_cast<char*>(young->arena.allocate(output.size(), 1));
  output.copy(text, output.size());
  const Entry& entry =
      young->by_place[place.key] = {place, content, {text, output.size()}, ++clock_};
  if (!in_place) return;
  if (young->writes.size() == kRememberedWrites) young->writes.pop_back();
  young->writes.push_front(entry);
}

std::string Producers::find(const TensorPlace& place, Fingerprint content) const {
  for (const auto& generation : generations_) {
    if (!generation) break;
    const auto found = generation->by_place.find(place.key);
    if (found == generation->by_place.end()) continue;
    const Entry& entry = found->second;
    if (entry.content.matches(content)) return std::string(entry.output);
    // It may have been written through another view of the same memory.
    for (const Entry& write : generations_.front()->writes) {
      if (write.time < entry.time) break;
      if (write.place.overlaps(place) && write.place.key != place.key)
        return std::string(write.output);
    }
    break;
  }
  return {};
}

void Producers::clear() { generations_ = {}; }

}  // namespace tensorprobe
