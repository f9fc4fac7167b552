#pragma once

// Pairs what a native program has shown by hand with the other run's records. It has no calls and
// no classes, and may have any part of the rest, so only paths, names, sizes and values count.

#include <span>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

bool is_native(const Graph& graph);
inline bool has_native(const StepPair& pair) {
  return is_native(pair.target) || is_native(pair.golden);
}

// The run whose lines are to be named: 0 for the target, which comes first, or 1.
inline size_t engine_side(const Graph& target) { return is_native(target) ? 0 : 1; }

inline const Graph& graph_at(const StepPair& pair, size_t side) {
  return side == 0 ? pair.target : pair.golden;
}

// What a record goes by.
struct ScopeLabel {
  bool is_saved = false;  // Else it is a scope or a module.
  std::string name;

  auto operator<=>(const ScopeLabel&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Nothing for a record that is neither a module's forward call nor a saved value.
std::optional<ScopeLabel> label_of(const Node& node, const Renaming& paths);

// One call in both runs. One of them may make it in pieces, such as token by token.
using CallPieces = std::vector<size_t>;
using ScopeMatch = std::array<CallPieces, 2>;

// Of several pieces, only the last is in the alignment.
std::vector<ScopeMatch> match_scopes(const Graph& target, const Graph& golden,
                                     const Alignment& alignment);

// `alignment` has only its renamings and its mapped rows.
Alignment align_scopes(const Graph& target, const Graph& golden, Alignment alignment);

// The tensor that the pieces make together at a leaf of the last. Its sketch survives only if each
// says where it lies.
TensorInfo joined_tensor(const Graph& graph, std::span<const size_t> pieces, size_t leaf);

// These two come before and after the tensors are measured.
void pair_scope_tensors(StepPair& pair);
void measure_scope_tensors(StepPair& pair);

}  // namespace tensorprobe
