#pragma once

// One rank's step, sorted into passes. A pass takes one portion of the batch through the model and
// back: a microbatch, or the whole of a rank's share.

#include <set>
#include <string>
#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe::merge {

// Equal for equal tensors, in any recording. 0 if it says nothing: the values are all the same.
uint64_t fingerprint(const TensorInfo& tensor);

enum class Stream : uint8_t {
  kForward,
  kBackward,
  kUpdates,
  kPlumbing,  // What only moves data between ranks, or rehearses the model.
  kLoop,      // The training loop's own calls, which differ with the layout by design.
};

// One call of a module that no other module has called.
struct Visit {
  std::string_view path;
  std::vector<const TensorInfo*> inputs;
  std::vector<const TensorInfo*> outputs;
  bool has_weights = false;
  bool is_rehearsal = false;
  size_t pass = 0;
};

class RankStep {
 public:
  struct Role {
    Stream stream = Stream::kLoop;
    size_t visit = kNone;  // The one that it is in, or follows.
  };

  RankStep(int64_t rank, Trace trace);

  int64_t rank() const { return rank_; }
  const Graph& graph() const { return graph_; }
  const Role& role(size_t node) const { return roles_[node]; }
  size_t pass_of(size_t node) const;
  size_t passes() const { return passes_; }
  const std::vector<Visit>& visits() const { return visits_; }

  // What the model is given in a pass.
  std::vector<const TensorInfo*> data(size_t pass) const;

  // The ranks that it sends to or receives from, outside the model.
  const std::set<int64_t>& neighbours() const { return neighbours_; }

 private:
  void find_bracketed_visits();
  void find_nested_visits();
  void describe_visits();
  void count_passes();
  void place_loose_calls();
  void place_gradients();
  void place_parameter_gradients();
  void drop_plumbing();

  int64_t rank_;
  Graph graph_;
  std::vector<Role> roles_;
  std::vector<Visit> visits_;
  size_t passes_ = 1;
  std::set<int64_t> neighbours_;
};

}  // namespace tensorprobe::merge
