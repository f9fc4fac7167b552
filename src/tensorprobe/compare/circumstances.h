#pragma once

// What the judge asks about a record or a step, whatever it has found so far.

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

bool is_model_output(const Record& record);

// An overflow may vanish in a saturating function, a mask in a softmax, and an underflow in a sum.
bool may_heal(const StepPair& pair, Port port);

// Whether the step has gradients of modules and parameters, and each is as close as rounding alone
// leaves it.
bool gradients_agree(const StepPair& pair, double rounding);

// The same for the model's outputs, in a step without gradients whose inputs mask some padding.
bool padded_outputs_agree(const StepPair& pair, double rounding);

// Whether a tensor that no record takes in was indeed not used.
bool shows_all_uses(const Graph& graph);

// In a port, the run that has only modules on record, as a static graph has, while the other also
// has the calls in them. Else null. It reads all records.
const Graph* run_without_calls(const StepPair& pair);

// A choice may come back as a number that the program read out of a tensor.
bool takes_other_integers(const StepPair& pair, size_t node);

// Whether distances say all that there is to say about how a record's tensors differ.
bool differs_only_by_distance(const StepPair& pair, size_t node, bool with_outputs);

// Whether a GradScaler has been given gradients that overflowed.
bool overflows_by_scaling(const Graph& graph);

}  // namespace tensorprobe
