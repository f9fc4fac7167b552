#pragma once

#include <optional>
#include <set>
#include <string>

#include "tensorprobe/compare/history.h"

namespace tensorprobe {

// An optimizer's change to a parameter is far smaller than the parameter, so it is judged by
// itself.
struct UpdateCheck {
  double target_size;
  double golden_size;
  double error = 0;  // Of the change, relative to the larger size.
  double expected = 0;
  double allowed = 0;
  double gradient_error = 0;
  double state_error = 0;
  // If just one run's update does not follow from its own state: by how much, as a share of the
  // size. It is negative for the golden run.
  double departure = 0;
  bool has_other_options = false;
  double hidden_distance = 0;  // How much further apart the parameters may be than sketches show.
};

// The parameters whose gradients may cancel to nothing in just some elements, as that of a fused
// query, key and value bias does. No statistic of the whole shows that. They are the vectors that
// an opaque call uses, those whose call's result is cut into parts, and all in a model that
// normalises channel by channel, which undoes a shift of any channel that no kink bends.
std::set<std::string> find_patchy_parameters(const Graph& graph);

// Whether two updates follow one method.
bool is_same_optimizer(const Node& target, const Node& golden);

// For an update record that has a counterpart. Nothing if either lacks the change's sketch.
// `gradient_noise` is the relative noise of the gradient's ordinary elements.
std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node, const History& history,
                                        double gradient_noise, bool is_patchy);

}  // namespace tensorprobe
