#pragma once

// A merged run has some tensors that only the four statistics measure, beside others that have
// sketches. Statistics miss most of the noise. What they miss must be allowed for in the next
// sketch, but not in the next statistics, which miss it again.

#include "tensorprobe/compare/propagation.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

bool hides_noise(const StepPair& pair, Port tensor);

// Whether a result was measured better than one of the tensors that it is made of.
bool shows_more_than_inputs(const StepPair& pair, Port result);

// How far apart the two may be, if that much is `predicted`. Their figures bound it.
double hidden_distance(const StepPair& pair, Port tensor, double predicted, double most_level,
                       double size);

// The same for a weight that training has changed, by an amount that was not measured either.
double hidden_drift(const StepPair& pair, Port weight);

// The relative error that says how noisy the run is. A prediction must not: later ones build on
// this, and so would grow with each call.
double shown_level(const StepPair& pair, Port tensor, double level, double natural);

// The part of a result's generous expectation that its statistics can show.
double visible_noise(const StepPair& pair, Port result, const Operand& tensor,
                     const OperandSource& source, double rounding, double generous);

}  // namespace tensorprobe::merge
