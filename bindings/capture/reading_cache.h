#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <vector>

#include "framework.h"
#include "tensorprobe/capture/reading.h"

namespace tensorprobe::bindings {

// Most tensors are seen several times: as a result, as the next call's input, and reshaped. This
// remembers their readings for as long as nothing can have changed them.
//
// A reading stands while a tensor that it is of is alive and keeps its address and its version
// counter. Some writes leave that counter alone, so the owner says when they may have happened, and
// on the host a sample of the memory must be unchanged too. Nothing is kept alive.
class ReadingCache {
 public:
  explicit ReadingCache(const Framework& api);

  // The reading of the same elements of the same memory in the same order.
  // `address` is the tensor's own, before any cut.
  ReadingPtr find(const Seen& seen, uintptr_t address, const TensorSource& source,
                  bool checks_sample);
  void add(const Seen& seen, uintptr_t address, const TensorSource& source);

  void note_write(const TensorPlace& place);
  // This memory may be written at any time from now on.
  void note_lent(const TensorPlace& place);
  void note_unknown_write() { forgotten_until_ = ++clock_; }
  void clear();

 private:
  struct Witness {
    nanobind::object weak_tensor;
    uintptr_t address = 0;
  };
  struct Entry {
    uint64_t key = 0;
    std::array<Witness, 2> witnesses;  // The tensor that was read, and its latest alias.
    ReadingPtr reading;
    int64_t version = 0;
    uint64_t sample = 0;
    uint64_t time = 0;
  };
  struct Write {
    TensorPlace place;
    uint64_t time;
  };

  bool vouches(const Witness& witness, int64_t version) const;
  bool may_have_been_written(const TensorPlace& place, uint64_t since) const;

  const Framework& api_;
  // Each key has one slot. Small allocations that lasted a step would fragment the job's heap.
  std::vector<Entry> entries_;
  std::vector<uint32_t> used_;
  std::deque<Write> writes_;  // The latest first.
  std::deque<TensorPlace> lent_;
  uint64_t clock_ = 0;
  uint64_t forgotten_until_ = 0;
};

}  // namespace tensorprobe::bindings
