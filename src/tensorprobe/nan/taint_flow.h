#pragma once

// The taint of each tensor of one trace, and what the trace does with it.

#include <map>
#include <span>
#include <unordered_map>

#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/compare/gradient_sums.h"
#include "tensorprobe/nan/taint.h"

namespace tensorprobe {

using Fingerprints = std::unordered_map<uint64_t, size_t>;

// Whether the trace follows a model from its inputs on, and no setting has left parts of it out.
bool is_whole(const Graph& graph);

// The way from one record to the next is taken from producers where they are known, then from equal
// contents, and then from what else is not finite in the module around it.
class TaintFlow {
 public:
  // Adds to `taints`. `earlier` has those of the rank's previous step.
  TaintFlow(const Graph& graph, const Location& location, std::span<const Exchange> exchanges,
            const Fingerprints& earlier, Taints& taints);

  // kNone for a tensor that is finite, or that its call only overwrites.
  size_t taint_at(Port port) const;

  // The taints that this trace added, each with the tensor that first had it.
  const std::vector<std::pair<size_t, Port>>& added() const { return added_; }
  const Fingerprints& fingerprints() const { return fingerprints_; }

  // The last record that made floating-point results from it, or kNone.
  size_t last_use(size_t taint) const;

 private:
  struct Fate {
    size_t last_use = kNone;
    bool is_absorbed = false;  // A call made finite results from it.
  };

  void visit(size_t node);
  size_t resolve(Port port);
  size_t find_known(Port port);
  size_t find_base(Port port) const;
  size_t add_result(Port port);
  size_t add_arrival(Port port);
  size_t add(Port port, Maker maker, std::vector<size_t> sources);

  bool is_ignored(Port port) const;
  void add_operands(size_t node, std::vector<size_t>& out);
  void add_saved(size_t forward, std::vector<size_t>& out);
  void add_live(const std::vector<size_t>& taints, std::vector<size_t>& out) const;
  void add_inner(const Record& module, std::vector<size_t>& out) const;
  void add_gradients_if_none(std::vector<size_t>& suspects) const;
  std::vector<size_t> suspects_in(const std::string& scope, bool is_backward);
  std::vector<size_t> suspects_of_parameter_gradient(Port port);

  const Graph& graph_;
  const Location& location_;
  const Fingerprints& earlier_;
  Taints& taints_;
  GradientSums sums_;
  std::unordered_map<size_t, const Exchange*> exchanges_;
  std::unordered_map<std::string_view, size_t> nodes_by_name_;
  std::unordered_map<std::string_view, std::vector<size_t>> module_gradients_;
  bool has_tree_ = false;
  bool is_whole_ = false;
  bool shows_all_calls_ = false;

  size_t now_ = 0;  // The record that is being visited.
  std::map<Port, size_t> resolved_;
  std::vector<std::pair<size_t, Port>> added_;
  Fingerprints fingerprints_;
  std::unordered_map<std::string, size_t> weights_;
  std::unordered_map<std::string_view, std::vector<size_t>> results_by_scope_;
  std::vector<size_t> of_forward_;
  std::vector<size_t> of_backward_;
  std::unordered_map<size_t, Fate> fates_;
  size_t last_number_ = kNone;  // The taint that last became a Python number.
};

}  // namespace tensorprobe
