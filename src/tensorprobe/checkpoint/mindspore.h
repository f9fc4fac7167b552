#pragma once

// What is particular to MindSpore's checkpoints.

#include <set>

#include "tensorprobe/checkpoint/weight.h"

namespace tensorprobe::checkpoint {

Weights read_ckpt(const InputFile& file);

// The names of the optimizer's state and the counters, which lie among the model's weights.
std::set<std::string> mindspore_training_state(const Weights& weights);

// MindSpore keeps a Conv1d's kernel with a height of 1. Without that, if it then has this shape.
std::optional<Weight> without_height(const Weight& kernel, const Shape& shape);

}  // namespace tensorprobe::checkpoint
