#pragma once

// Finds where in the autograd graph a call's gradients come in and go out.
//
// A call owns the nodes that were created while it ran. Its outputs' gradients arrive at some of
// those, and its inputs' gradients are on the edges that leave them for where the inputs came from.
// The graph is only read: a node of our own would change the order in which gradients are summed.

#include <span>
#include <vector>

#include "framework.h"

namespace tensorprobe::bindings {

// One gradient among those that a node takes or gives, and the call's tensor that it is of.
struct Tap {
  size_t position;
  size_t slot;
  nanobind::object window;  // Set if the gradient is that of a view's base.
  nanobind::object dtype;   // Set if it is to be converted.
};

struct Crossing {
  GraphNode node;
  uint64_t number;
  std::vector<Tap> incoming;
  std::vector<Tap> outgoing;
};

struct Boundary {
  uint64_t first_node;
  size_t input_count;
  size_t output_count;
  std::vector<Crossing> crossings;
};

// Those whose version counters have moved since they were seen.
std::vector<nanobind::object> changed_among(const Framework& api, std::span<const Seen> inputs);

// Where a call's inputs came from, noted before the call can change that.
class Origins {
 public:
  Origins(const Framework& api, std::span<const Seen> inputs);

  // `inputs` are the same as before.
  Boundary connect(std::span<const Seen> inputs, std::span<const Seen> outputs,
                   std::span<const nanobind::object> written);

 private:
  struct Edge {
    GraphNode node;
    size_t position;
    size_t slot;
    nanobind::object window;
  };

  bool owns(uint64_t number) const { return first_node_ <= number && number < end_node_; }
  void find_incoming(const Seen& output, size_t slot, bool is_changed, Boundary& boundary) const;
  void find_outgoing(Boundary& boundary) const;
  std::vector<Tap> taps_on(size_t position, const GraphNode& target, size_t target_position,
                           bool is_entry) const;

  const Framework* api_;
  std::vector<Edge> edges_;
  std::vector<Edge> base_edges_;  // After a change in place, a view's gradient flows through these.
  std::vector<Seen> leaves_;
  std::vector<size_t> leaf_slots_;
  uint64_t first_node_;
  uint64_t end_node_ = 0;
};

}  // namespace tensorprobe::bindings
