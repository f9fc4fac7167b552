#pragma once

#include <vector>

#include "tensorprobe/compare/detours.h"
#include "tensorprobe/compare/history.h"
#include "tensorprobe/compare/lineage.h"
#include "tensorprobe/noise/conditioning.h"

namespace tensorprobe {

using Lineages = std::vector<std::vector<Lineage>>;  // For each leaf of each target node.

// Gathers the evidence on how much error a tensor of a step may have without a fault.
class Tolerance {
 public:
  Tolerance(const StepPair& pair, const History& history, const Lineages& lineages);

  // For an output of a pair of calls, from the noise in their inputs.
  Expectation of_result(Port result) const;

  // For a tensor that no pair of calls made. `inherited` is the noise of its lineage.
  Expectation of_arrival(Port tensor, double inherited) const;

  // Whether one pair of calls made the tensor in both runs, so that it has been judged already.
  bool has_common_producer(Port tensor) const;

  // Whether the noise in a call's inputs can account for the choices that differ in an exact
  // result.
  bool explains_flip(Port result) const;

 private:
  bool inputs_differ(size_t node) const;
  double ambient(size_t node) const;
  Operand operand(Port port) const;
  std::vector<Operand> operands(size_t node) const;
  double rounding(Port port) const;
  double rounding_in_play(size_t node) const;
  double argument_noise(size_t node) const;
  Expectation of_unrecorded(Port tensor) const;

  const StepPair& pair_;
  const History& history_;
  const Lineages& lineages_;
  std::vector<Detour> target_detours_;
  std::vector<Detour> golden_detours_;
};

}  // namespace tensorprobe
