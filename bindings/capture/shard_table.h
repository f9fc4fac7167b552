#pragma once

#include <array>
#include <unordered_map>

#include "framework.h"
#include "tensorprobe/capture/call.h"
#include "tensorprobe/capture/reading.h"
#include "tensorprobe/capture/shards/shard.h"

namespace tensorprobe::bindings {

// From the bridge's form: for each axis its stretches, each as local extent, whole and offset.
ShardPtr to_shard(nanobind::handle axes);

// Knows which plain tensors of a step are shards.
//
// A tensor is known by its memory, shape and strides, which its aliases share: what detach(), a
// custom Function or the autograd engine hands back. That holds while a tensor that lies there is
// alive. Nothing is kept alive.
class ShardTable {
 public:
  struct Spot {
    nanobind::object tensor;  // The one that has the memory.
    Shape shape;
    uintptr_t address = 0;
    uint64_t key = 0;
  };

  explicit ShardTable(Framework& api) : api_(api) {}

  // While this holds, nothing else here needs to be called.
  bool is_empty() const { return entries_.empty() && parameters_.empty(); }

  // Nothing for a tensor without memory of its own, such as a DTensor.
  std::optional<Spot> spot_of(nanobind::handle tensor) const;
  ShardPtr find(const Spot& spot);
  ShardPtr find(nanobind::handle tensor);
  // Null forgets it. A shard of another shape than the tensor's is ignored.
  void set(const Spot& spot, const ShardPtr& shard);
  void set(nanobind::handle tensor, const ShardPtr& shard);
  // By its name in the model. Its gradients and its optimizer's state are split in the same way.
  void set_parameter(const std::string& name, ShardPtr shard);

  // Gives a tensor of a record its placement.
  void place(const Call& call, std::string_view slot, nanobind::handle tensor,
             TensorSource& source);

  void release_tensors() { std::exchange(entries_, {}); }
  void clear();

 private:
  struct Entry {
    ShardPtr shard;
    std::array<nanobind::object, 2> witnesses;  // Weak: the first tensor, and its latest alias.
  };

  bool vouches(nanobind::handle witness, const Spot& spot) const;
  ShardPtr of_parameter(const Call& call, std::string_view slot, const TensorInfo& info);
  void sweep();

  Framework& api_;
  nanobind::object dense_of_ = nanobind::getattr(api_.bridge, "dense_of", nanobind::none());
  std::unordered_map<uint64_t, Entry> entries_;
  size_t sweep_at_ = 0;
  std::unordered_map<std::string, ShardPtr> parameters_;
};

}  // namespace tensorprobe::bindings
