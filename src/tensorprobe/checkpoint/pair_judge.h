#pragma once

// Says how two weights that belong together are related.

#include "tensorprobe/checkpoint/outcome.h"
#include "tensorprobe/checkpoint/weight_reader.h"

namespace tensorprobe::checkpoint {

// Fills in the outcome of a pair. One that cannot be read, or is damaged, becomes kUnreadable.
void judge_pair(Outcome& outcome, DamageCheck& check_damage);

// The same for two ranks' copies, which must be equal.
void judge_replicas(Outcome& outcome, DamageCheck& check_damage);

// Makes the outcome kRounded.
void accept_rounding(Outcome& outcome, const Rounding& rounding);

// Whether the two have the same shape and, but for rounding, the same values.
bool are_alike(const Weight& target, const Weight& golden);

}  // namespace tensorprobe::checkpoint
