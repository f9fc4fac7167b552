#pragma once

// Applies the rules of conditioning to the records of one run.

#include <functional>
#include <optional>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/noise/expectation.h"

namespace tensorprobe {

// A tensor with its noise, or nothing if its values mean nothing.
using OperandSource = std::function<std::optional<Operand>(Port)>;

std::vector<Operand> operands_of(const Graph& graph, size_t node, const OperandSource& source);

// For an output of a forward or a backward record.
Expectation expect_output(const Graph& graph, Port port, const Operand& output,
                          const OperandSource& source, double rounding);

// For a gradient that autograd has added up.
Expectation expect_total(std::span<const Port> addends, const OperandSource& source);

// The noise of an output that has no counterpart to be measured against.
Noise unmeasured_noise(const Graph& graph, Port port, const Expectation& expected,
                       const OperandSource& source);

}  // namespace tensorprobe
