#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>

#include "tensorprobe/kernels/summary.h"

namespace tensorprobe {

// Identifies a tensor by where it lies and what it holds. Unlike a reference to the framework's
// object, that keeps nothing alive, and survives detach() and a passage through the autograd
// engine.
struct TensorIdentity {
  uint64_t place;    // A hash of the address, dtype, shape and strides.
  uint64_t content;  // A hash of the sketches.
  uintptr_t begin;
  uintptr_t end;

  static TensorIdentity of(uintptr_t address, const Shape& strides, const View& view,
                           const Summary& summary);
};

// Remembers which output of which record each tensor of a step came from.
class Producers {
 public:
  void add(const TensorIdentity& tensor, const std::string& output, bool in_place);

  // Empty if the tensor was never added, or has changed in a way that no record shows.
  std::string find(const TensorIdentity& tensor) const;

  void clear() { *this = {}; }

 private:
  struct Entry {
    TensorIdentity tensor;
    std::string output;
    uint64_t time;
  };

  std::unordered_map<uint64_t, Entry> by_place_;
  std::deque<Entry> recent_writes_;
  uint64_t clock_ = 0;
};

}  // namespace tensorprobe
