#pragma once

#include <array>
#include <unordered_map>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/compare/merge/whole.h"

namespace tensorprobe::merge {

// The ranks' records that a merged one stands for.
struct Source {
  struct Call {
    int64_t rank;
    std::string name;
  };

  std::vector<Call> calls;
  Record* merged = nullptr;
  bool is_partial = false;         // Only some of the ranks or passes make the call.
  bool is_odd = false;             // The first of the calls has other arguments than the rest.
  bool is_final = false;           // No collective follows that could add up its results.
  std::set<int64_t> substituting;  // The ranks that call another function than the rest.

  std::set<int64_t> ranks() const {
    std::set<int64_t> found;
    for (const Call& call : calls) found.insert(call.rank);
    return found;
  }
};

// Where the parts of a merged trace come from. It points into that trace, wherever that is moved.
struct MergedStep {
  std::vector<Source> sources;  // For each record.
  std::unordered_map<const TensorInfo*, Pieces> pieces;
  std::string layout;  // In words.
  size_t passes = 1;   // Before they were folded.
  size_t microbatches = 1;
  size_t stages = 1;
  bool folds_replicas = true;  // Whether each group of passes has those of all replicas.
  int64_t loop_calls = 0;      // Of the training loop, which were left out.
};

// The target, and the golden run.
struct MergedPair {
  std::array<MergedStep, 2> sides;
};

}  // namespace tensorprobe::merge
