#pragma once

#include <string>
#include <unordered_map>

#include "reading_cache.h"
#include "tensorprobe/capture/recorder.h"
#include "torch_api.h"

namespace tensorprobe::bindings {

// A tensor among a call's arguments or results, as it was then.
struct Seen {
  nanobind::object tensor;
  bool requires_grad;
  int64_t version;

  static Seen of(nanobind::handle tensor);
};

// Records PyTorch tensors through their Python attributes. It reads dense host tensors itself, and
// has the bridge's `unwrap` describe the rest.
class TensorReader {
 public:
  TensorReader(Recorder& recorder, const TorchApi& api) : recorder_(recorder), api_(api) {}

  bool is_tensor(nanobind::handle object) const;

  Value record(const Call& call, std::string_view slot, Role role, const Seen& seen);
  // `tensor` is a copy of a NumPy array.
  Value record_array(const Call& call, std::string_view slot, Role role, nanobind::handle tensor);

  // Parameters and buffers, by their names in the model. False if it has a name, which it keeps.
  bool name(nanobind::handle tensor, const std::string& name);
  const std::string* name_of(nanobind::handle tensor) const;
  void forget_names() { names_.clear(); }

  ReadingCache& cache() { return cache_; }
  // Nothing is remembered while this is off, since writes are not seen then.
  void set_caching(bool is_on);
  // The tensor's memory is about to be handed to code that may write it at any time.
  void lend(nanobind::handle tensor);

 private:
  using SourcePtr = ReadingCache::SourcePtr;

  struct KnownDType {
    nanobind::object object;
    std::string name;
    std::optional<DType> dtype;
  };

  // A dense tensor with memory of its own, and what is known of the tensor that it stands for.
  struct Request {
    const Call& call;
    std::string_view slot;
    Role role;
    const Seen& dense;
    const std::string* parameter;
    std::optional<Placement> placement;
    std::string device;  // Empty for the host.
  };

  const KnownDType& dtype_of(nanobind::handle tensor);
  bool is_plain(nanobind::handle tensor);
  SourcePtr lay_out(const Request& request, nanobind::handle pointer, std::vector<Cut>& cuts);
  SourcePtr find_cached(const Request& request, nanobind::handle pointer);
  SourcePtr locate(const Request& request, nanobind::handle pointer);
  Value record_unusual(Request request);
  Value commit(const Request& request, TensorSource& source);
  void check_unchanged(const Request& request, const TensorSource& cached);

  Recorder& recorder_;
  const TorchApi& api_;
  ReadingCache cache_{api_};
  bool is_caching_ = false;
  std::unordered_map<const void*, KnownDType> dtypes_;
  std::unordered_map<const void*, std::pair<nanobind::object, std::string>> names_;
};

// What the bridge's device queue holds until a tensor's figures have come.
struct ReadingHandle {
  ReadingPtr reading;
  DType dtype;
  int64_t count;
};

}  // namespace tensorprobe::bindings
