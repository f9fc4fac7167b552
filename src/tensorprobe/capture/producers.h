#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <memory_resource>
#include <string>
#include <unordered_map>

#include "tensorprobe/kernels/summary.h"

namespace tensorprobe {

// Where a tensor lies, on its own device.
struct TensorPlace {
  uint64_t key = 0;  // A hash of the address, dtype, shape and strides.
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static TensorPlace of(uintptr_t address, DType dtype, const Shape& shape, const Shape& strides);
  bool overlaps(const TensorPlace& other) const { return begin < other.end && other.begin < end; }
};

uint64_t content_hash(const Summary& summary);

// What tells a tensor's values from others in the same place.
struct Fingerprint {
  uint64_t sketch = 0;
  uint64_t indices = 0;   // A hash of the placement by which it was sketched.
  uint64_t extremes = 0;  // All that is the same, to the last bit, under any placement.

  static Fingerprint of(const Summary& summary, uint64_t content,
                        const std::optional<Placement>& placement);
  bool matches(const Fingerprint& other) const {
    return indices == other.indices ? sketch == other.sketch : extremes == other.extremes;
  }
};

// Remembers which output of which record each tensor of a step came from.
//
// A tensor is known by its place and its content. Unlike a reference to the framework's object,
// that keeps nothing alive, and survives detach() and a passage through the autograd engine.
class Producers {
 public:
  void add(const TensorPlace& place, Fingerprint content, std::string_view output, bool in_place);

  // Empty if the tensor was never added, or has changed in a way that no record shows.
  std::string find(const TensorPlace& place, Fingerprint content) const;

  void clear();

 private:
  struct Entry {
    TensorPlace place;
    Fingerprint content;
    std::string_view output;
    uint64_t time;
  };

  // It has an arena, since small allocations that lasted a step would fragment the job's heap.
  struct Generation {
    std::pmr::monotonic_buffer_resource arena{size_t{1} << 16};
    std::pmr::unordered_map<uint64_t, Entry> by_place{1024, &arena};
    std::deque<Entry> writes;  // The latest first.
    size_t additions = 0;
  };

  // The young one, then the old one. Memory is bounded by dropping the old.
  std::array<std::unique_ptr<Generation>, 2> generations_;
  uint64_t clock_ = 0;
};

}  // namespace tensorprobe
