#pragma once

// What the tensors that were dumped of a launch are. The dumper writes every operand as a tensor,
// and all of them after the kernel has run.

#include "tensorprobe/recording/graph_dump/launches.h"

namespace tensorprobe::graph_dump {

// Null where the IR does not say.
const Origin* origin_of(const Launch& launch, int64_t slot);

Scope scope_of(const Launch& launch);

// The input as a number or a list of numbers, if that is what the program gave.
std::optional<Value> as_argument(const Launch& launch, int64_t slot);

// A single value as an argument.
Value as_argument(const TensorInfo& scalar);

// Whether the kernel has overwritten the input, so that the dump shows a result in its place.
bool is_written(const Launch& launch, int64_t slot);

// Whether it is memory that the kernel need not have filled, or need not read.
bool is_scratch(const Launch& launch, bool is_output, int64_t slot);

}  // namespace tensorprobe::graph_dump
