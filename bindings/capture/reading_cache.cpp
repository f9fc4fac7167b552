#include "reading_cache.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "../python_calls.h"
#include "tensorprobe/base/hash.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr size_t kSlots = size_t{1} << 14;
constexpr size_t kMostPlaces = 64;

// A hash of all of a small tensor, and of cache lines from all over a large one.
uint64_t sample_of(const TensorSource& source) {
  constexpr size_t kLine = 64;
  constexpr size_t kWholeUpTo = 64 * kLine;
  constexpr size_t kSampledLines = 8;
  const std::byte* data = source.data;
  if (data == nullptr) return 0;
  const size_t size = source.place.end - source.place.begin;
  std::array<uint64_t, kLine / 16> lanes{};
  const auto add = [&](const std::byte* line) {
    std::array<uint64_t, kLine / 8> words;
    std::memcpy(words.data(), line, kLine);
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      lanes[lane] = mixed(lanes[lane], words[2 * lane]) + words[2 * lane + 1];
    }
  };
  if (size < kLine) {
    std::array<std::byte, kLine> padded{};
    std::memcpy(padded.data(), data, size);
    add(padded.data());
  } else {
    const size_t step = size <= kWholeUpTo ? kLine : size / kSampledLines;
    for (size_t at = 0; at + kLine < size; at += step) add(data + at);
    add(data + size - kLine);
  }
  return mixed(mixed(mixed(mixed(0, lanes[0]), lanes[1]), lanes[2]), lanes[3]);
}

// Equal for a tensor and its reshapes.
uint64_t elements_key(const TensorSource& source) {
  const TensorInfo& view = *source.info;
  uint64_t key = mixed(mixed(0, source.place.begin), static_cast<uint64_t>(*source.dtype));
  const auto add = [&](int64_t number) { key = mixed(key, static_cast<uint64_t>(number)); };
  int64_t extent = 1;
  int64_t stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (view.strides[axis] != stride * extent) {
      add(std::exchange(extent, 1));
      add(stride = view.strides[axis]);
    }
    extent *= view.shape[axis];
  }
  add(extent);
  if (const auto& placement = view.placement) {
    for (const Shape* part : {&view.shape, &placement->global_shape, &placement->offset}) {
      std::ranges::for_each(*part, add);
    }
  }
  return key;
}

nb::object weak_reference(nb::handle object) {
  return checked(PyWeakref_NewRef(object.ptr(), nullptr));
}

}  // namespace

ReadingCache::ReadingCache(const Framework& api) : api_(api), entries_(kSlots) {}

bool ReadingCache::may_have_been_written(const TensorPlace& place, uint64_t since) const {
  if (since <= forgotten_until_) return true;
  for (const Write& write : writes_) {
    if (write.time < since) break;
    if (write.place.overlaps(place)) return true;
  }
  return std::ranges::any_of(lent_, [&](const TensorPlace& lent) { return lent.overlaps(place); });
}

bool ReadingCache::vouches(const Witness& witness, int64_t version) const {
  const nb::object tensor = witness.weak_tensor.is_valid() ? call(witness.weak_tensor) : nb::none();
  if (tensor.is_none()) return false;
  const nb::object address = api_.pointer_of(tensor);
  return address.is_valid() && nb::cast<uintptr_t>(address) == witness.address &&
         api_.version_of(tensor) == version;
}

ReadingPtr ReadingCache::find(const Seen& seen, uintptr_t address, const TensorSource& source,
                              bool checks_sample) {
  const uint64_t key = elements_key(source);
  Entry& entry = entries_[key % kSlots];
  if (entry.key != key || !entry.reading || entry.version != seen.version) return nullptr;
  const bool is_witness = std::ranges::any_of(entry.witnesses, [&](const Witness& witness) {
    return witness.weak_tensor.is_valid() && call(witness.weak_tensor).is(seen.tensor);
  });
  const auto is_sure = [&](const Witness& witness) { return vouches(witness, entry.version); };
  if (!is_witness && std::ranges::none_of(entry.witnesses, is_sure)) return nullptr;
  if (may_have_been_written(source.place, entry.time)) return nullptr;
  if (checks_sample && sample_of(source) != entry.sample) return nullptr;
  ReadingPtr reading = entry.reading;
  if (!is_witness) {
    // Making an object may collect garbage, and so let another thread at the entry.
    Witness alias{weak_reference(seen.tensor), address};
    if (entry.reading == reading) entry.witnesses.back() = std::move(alias);
  }
  return reading;
}

void ReadingCache::add(const Seen& seen, uintptr_t address, const TensorSource& source) {
  if (seen.version < 0) return;
  nb::object weak = weak_reference(seen.tensor);
  const uint64_t key = elements_key(source);
  Entry& entry = entries_[key % kSlots];
  if (!entry.reading) used_.push_back(key % kSlots);
  entry = {
      key,     {Witness{std::move(weak), address}}, source.reading, seen.version, sample_of(source),
      ++clock_};
}

void ReadingCache::note_write(const TensorPlace& place) {
  if (writes_.size() == kMostPlaces) {
    forgotten_until_ = std::max(forgotten_until_, writes_.back().time);
    writes_.pop_back();
  }
  writes_.push_front({place, ++clock_});
}

void ReadingCache::note_lent(const TensorPlace& place) {
  if (lent_.size() == kMostPlaces) {
    note_unknown_write();
    lent_.pop_back();
  }
  lent_.push_front(place);
}

void ReadingCache::clear() {
  for (const uint32_t slot : used_) entries_[slot] = {};
  used_.clear();
  writes_.clear();
}

}  // namespace tensorprobe::bindings
