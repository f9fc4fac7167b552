#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <unordered_map>

#include "tensorprobe/capture/reading.h"
#include "torch_api.h"

namespace tensorprobe::bindings {

// Most tensors are seen several times: as a result, as the next call's input, and through views.
// This remembers their readings for as long as nothing can have changed them.
//
// A reading stands while its tensor is alive and keeps its address and its version counter. Some
// writes leave that counter alone, so the owner says when they may have happened, and on the host a
// sample of the memory must be unchanged too. Nothing is kept alive.
class ReadingCache {
 public:
  using SourcePtr = std::shared_ptr<TensorSource>;

  explicit ReadingCache(const TorchApi& api) : api_(api) {}

  bool knows(nanobind::handle tensor) const;
  // Only for a tensor that it knows.
  SourcePtr find(nanobind::handle tensor, int64_t version, uintptr_t address);

  // The reading of another tensor that has the same elements of the same memory in the same order.
  ReadingPtr find_alias(const TensorSource& source, int64_t version);

  void add(nanobind::handle tensor, int64_t version, const SourcePtr& source);

  void note_write(const TensorPlace& place);
  // This memory may be written at any time from now on.
  void note_lent(const TensorPlace& place);
  void note_unknown_write() { forgotten_until_ = ++clock_; }
  void clear();

 private:
  struct Entry {
    nanobind::object weak_tensor;
    int64_t version;
    SourcePtr source;
    uint64_t sample;
    uint64_t time;
  };
  struct Write {
    TensorPlace place;
    uint64_t time;
  };

  bool stands(const Entry& entry) const;

  const TorchApi& api_;
  std::unordered_map<PyObject*, Entry> by_tensor_;
  std::unordered_map<uint64_t, PyObject*> by_elements_;
  std::deque<Write> writes_;  // The latest first.
  std::deque<TensorPlace> lent_;
  uint64_t clock_ = 0;
  uint64_t forgotten_until_ = 0;
};

// Rises with each change in place. It is -1 for a tensor that does not count them.
int64_t version_of(nanobind::handle tensor, bool requires_grad);

}  // namespace tensorprobe::bindings
