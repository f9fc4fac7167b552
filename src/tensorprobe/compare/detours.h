#pragma once

#include <map>

#include "tensorprobe/compare/gradient_sums.h"
#include "tensorprobe/compare/precision.h"
#include "tensorprobe/compare/propagation.h"

namespace tensorprobe {

// The golden run's way to a tensor may lead through calls that the target does not make: a fused
// attention, say, where the target has a hand-written one. They cannot be compared, but they
// explain some error. This carries the noise through them, from where it was last measured.
class GoldenDetours {
 public:
  // `judged` gives the operand at a port of the target if its measurement can be trusted.
  GoldenDetours(const StepPair& pair, const Precision& precision, OperandSource judged);

  // For a leaf of the golden run. Nothing if it is not known where the tensor came from.
  std::optional<Expectation> expect(Port tensor);

  // The outputs of earlier records that a tensor is, or is the sum of.
  std::vector<Port> origins(Port tensor) const;

 private:
  std::vector<Port> needs(Port tensor) const;
  std::optional<Operand> measured(Port tensor) const;
  void estimate(Port tensor);
  Operand predict(Port tensor) const;
  OperandSource estimates() const;

  const StepPair& pair_;
  const Precision& precision_;
  OperandSource judged_;
  GradientSums sums_;
  std::map<Port, Operand> estimates_;
};

}  // namespace tensorprobe
