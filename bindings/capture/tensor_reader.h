#pragma once

#include <string>
#include <unordered_map>

#include "cuda_queue.h"
#include "reading_cache.h"
#include "shard_table.h"
#include "tensorprobe/capture/recorder.h"

namespace tensorprobe::bindings {

// Records a framework's tensors. It reads plain dense tensors on the host and on GPUs itself, and
// has the bridge's `unwrap` describe the rest.
class TensorReader {
 public:
  TensorReader(Recorder& recorder, Framework& api) : recorder_(recorder), api_(api) {}

  Value record(const Call& call, std::string_view slot, Role role, const Seen& seen);
  // `tensor` is a copy of a NumPy array.
  Value record_array(const Call& call, std::string_view slot, Role role, nanobind::handle tensor);

  // Parameters and buffers, by their names in the model. False if it has a name, which it keeps.
  bool name(nanobind::handle tensor, const std::string& name);
  const std::string* name_of(nanobind::handle tensor) const;
  void forget_names() { names_.clear(); }

  bool reuses_readings = true;
  ReadingCache& cache() { return cache_; }
  ShardTable& shards() { return shards_; }
  // Nothing is remembered while this is off, since writes are not seen then.
  void set_caching(bool is_on);
  // The tensor's memory is about to be handed to code that may write it at any time.
  void lend(nanobind::handle tensor);
  // This tensor may have taken over the memory of one that has been read and is about to die.
  void note_heir(nanobind::handle tensor);

 private:
  struct Mention {
    const Call& call;
    std::string_view slot;
    Role role;
    const Seen& dense;
    bool is_remote = false;
    std::optional<cuda::Lane> lane = std::nullopt;  // If the CUDA kernel may read it.
  };

  bool record_on_gpu(const Mention& mention, TensorSource& source);
  void record_unusual(const Mention& mention, TensorSource& source);
  void record_values(const Mention& mention, const Layout& layout, TensorSource& source,
                     std::optional<uintptr_t> identity = std::nullopt);
  void hold(const Mention& mention, const std::vector<Cut>& cuts, const TensorSource& source);
  void submit(const Mention& mention, const std::vector<Cut>& cuts, const std::byte* first,
              TensorSource& source);
  void catch_up();

  Recorder& recorder_;
  Framework& api_;
  CudaQueue* cuda_ = CudaQueue::of(api_);
  bool bridge_has_work_ = false;  // Its device queue may hold a reading.
  ReadingCache cache_{api_};
  bool is_caching_ = false;
  ShardTable shards_{api_};
  std::unordered_map<const void*, std::pair<nanobind::object, std::string>> names_;
};

// What the bridge's device queue holds until a tensor's figures have come.
struct ReadingHandle {
  ReadingPtr reading;
  DType dtype;
  int64_t count;
};

}  // namespace tensorprobe::bindings
