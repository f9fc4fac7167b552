#pragma once

#include <vector>

#include "tensorprobe/compare/criteria.h"
#include "tensorprobe/compare/detours.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/history.h"
#include "tensorprobe/compare/lineage.h"
#include "tensorprobe/compare/lookalikes.h"

namespace tensorprobe {

// Gathers the evidence on how far the runs may be apart in a tensor of a step without a fault.
class Tolerance {
 public:
  Tolerance(const StepPair& pair, const History& history, const Lineages& lineages,
            const Criteria& criteria);
  Tolerance(const Tolerance&) = delete;
  Tolerance& operator=(const Tolerance&) = delete;

  const Precision& precision() const { return precision_; }

  // The earlier results that a tensor of the target is, or is the sum of.
  std::span<const Port> origins(Port tensor) const;

  // In each run: the tensor's producer, or else the addend that most stands out among those from
  // calls which the other run lacks.
  Origins likely_origins(Port tensor) const;

  // In msprobe's dump: where the tensor was judged before, if it is no further off now.
  Port last_judged(Port tensor) const;

  // Whether its origins account for all of it.
  bool has_known_origin(Port tensor) const;

  // Whether one pair of calls made the tensor in both runs, so that it has been judged already.
  bool has_common_producer(Port tensor) const;

  // Whether it holds integers or booleans in both runs, and so has no noise.
  bool is_discrete(Port tensor) const { return rounding(tensor, false) == 0; }

  // For an output of a call, from the noise in its inputs.
  Expectation of_result(Port result) const;

  // Whether a result agrees far better than the measured differences in its inputs would let it.
  // Then they have cancelled, as when the runs do the same in another order, and are not just
  // diluted.
  bool has_healed(Port result) const;

  // For a tensor that no pair of calls made.
  Expectation of_arrival(Port tensor);

  // The relative noise of a tensor from a rank whose part in it cannot be seen.
  double foreign_noise() const;

  // The largest distance that counts as noise.
  double limit(Port tensor, const Expectation& expected) const;

  // The noise to go on with, by the tensor's measurement or else by what was expected.
  Noise measured(Port tensor, const Expectation& expected) const;
  Noise unmeasured(Port tensor, const Expectation& expected) const;

  // Whether the noise in a call's inputs can account for the choices that differ in a discrete
  // result.
  bool explains_flip(Port result) const;

 private:
  Operand bare(Port port) const;
  std::optional<Operand> operand(Port port) const;
  std::optional<Operand> judged(Port port) const;
  double ambient(size_t node) const;
  double rounding(Port port, bool is_computed) const;
  double argument_noise(size_t node) const;
  bool have_noisy_inputs(size_t node) const;
  void find_recomputations();
  void note_gradient_sizes();
  void add_underflow(Port gradient, Expectation& expected) const;
  Expectation of_unrecorded(Port tensor) const;
  double uncancelled_size(Port vector) const;

  const StepPair& pair_;
  const History& history_;
  const Lineages& lineages_;
  const Criteria& criteria_;
  Precision precision_;
  GradientSums sums_;
  std::array<Lookalikes, 2> lookalikes_;  // Of the target, and of the golden run.
  // For each extent of an axis: the first gradient with one, and the largest norm among them.
  std::map<int64_t, std::pair<size_t, double>> gradients_by_extent_;
  GoldenDetours golden_;
  OperandSource source_;
  std::map<size_t, size_t> originals_;  // Of the calls that only the target recomputes.
};

}  // namespace tensorprobe
