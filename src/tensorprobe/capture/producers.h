#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "tensorprobe/base/recent_map.h"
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

// Remembers which output of which record each tensor of a step came from.
//
// A tensor is known by its place and its content. Unlike a reference to the framework's object,
// that keeps nothing alive, and survives detach() and a passage through the autograd engine.
class Producers {
 public:
  void add(const TensorPlace& place, uint64_t content, std::string output, bool in_place);

  // Empty if the tensor was never added, or has changed in a way that no record shows.
  std::string find(const TensorPlace& place, uint64_t content) const;

  void clear();

 private:
  struct Entry {
    TensorPlace place;
    uint64_t content;
    std::string output;
    uint64_t time;
  };

  RecentMap<uint64_t, Entry, size_t{1} << 16> by_place_;
  std::deque<Entry> recent_writes_;
  uint64_t clock_ = 0;
};

}  // namespace tensorprobe
