#include "reading_cache.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "../python_calls.h"
#include "tensorprobe/base/hash.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr size_t kMostEntries = size_t{1} << 14;
constexpr size_t kMostPlaces = 64;

// A hash of all of a small tensor, and of cache lines from all over a large one.
uint64_t sample_of(const TensorSource& source) {
  constexpr size_t kLine = 64;
  constexpr size_t kWholeUpTo = 64 * kLine;
  constexpr size_t kSampledLines = 8;
  const std::byte* data = source.values->data;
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
  const View& view = *source.values;
  uint64_t key = mixed(mixed(0, source.place.begin), static_cast<uint64_t>(view.dtype));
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
  if (const auto& placement = source.info.placement) {
    for (const Shape* part : {&view.shape, &placement->global_shape, &placement->offset}) {
      std::ranges::for_each(*part, add);
    }
  }
  return key;
}

}  // namespace

int64_t version_of(nb::handle tensor, bool requires_grad) {
  static const Name is_inference("is_inference");
  static const Name version("_version");
  // Asking first is much faster than the exception.
  if (!requires_grad && is_inference.call(tensor).is(Py_True)) return -1;
  const nb::object number = version.try_of(tensor);
  return number.is_valid() ? to_integer(number) : -1;
}

bool ReadingCache::stands(const Entry& entry) const {
  if (entry.time <= forgotten_until_) return false;
  const TensorPlace& place = entry.source->place;
  for (const Write& write : writes_) {
    if (write.time < entry.time) break;
    if (write.place.overlaps(place)) return false;
  }
  const auto overlaps = [&](const TensorPlace& lent) { return lent.overlaps(place); };
  return std::ranges::none_of(lent_, overlaps) && sample_of(*entry.source) == entry.sample;
}

bool ReadingCache::knows(nb::handle tensor) const {
  const auto found = by_tensor_.find(tensor.ptr());
  return found != by_tensor_.end() && call(found->second.weak_tensor).is(tensor);
}

ReadingCache::SourcePtr ReadingCache::find(nb::handle tensor, int64_t version, uintptr_t address) {
  const auto found = by_tensor_.find(tensor.ptr());
  if (found == by_tensor_.end()) return nullptr;
  const Entry& entry = found->second;
  const bool is_same = entry.version == version && entry.source->address == address;
  return is_same && stands(entry) ? entry.source : nullptr;
}

ReadingPtr ReadingCache::find_alias(const TensorSource& source, int64_t version) {
  const uint64_t key = elements_key(source);
  const auto alias = by_elements_.find(key);
  if (alias == by_elements_.end()) return nullptr;
  const auto found = by_tensor_.find(alias->second);
  if (found == by_tensor_.end()) return nullptr;
  const Entry& entry = found->second;
  if (entry.version != version || elements_key(*entry.source) != key) return nullptr;

  // The memory is the alias's only while that is alive and has not moved.
  const nb::object tensor = call(entry.weak_tensor);
  if (tensor.is_none()) return nullptr;
  const nb::object address = api_.pointer_of(tensor);
  const bool is_same = address.is_valid() &&
                       nb::cast<uintptr_t>(address) == entry.source->address &&
                       version_of(tensor, true) == version;
  return is_same && stands(entry) ? entry.source->reading : nullptr;
}

void ReadingCache::add(nb::handle tensor, int64_t version, const SourcePtr& source) {
  if (version < 0) return;
  nb::object weak = checked(PyWeakref_NewRef(tensor.ptr(), nullptr));
  if (by_tensor_.size() >= kMostEntries || by_elements_.size() >= kMostEntries) {
    by_tensor_.clear();
    by_elements_.clear();
  }
  by_tensor_.insert_or_assign(
      tensor.ptr(), Entry{std::move(weak), version, source, sample_of(*source), ++clock_});
  by_elements_[elements_key(*source)] = tensor.ptr();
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
  by_tensor_.clear();
  by_elements_.clear();
  writes_.clear();
}

}  // namespace tensorprobe::bindings
