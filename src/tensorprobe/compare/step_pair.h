#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tensorprobe/compare/alignment.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {

namespace merge {
struct MergedPair;
}

enum class Outcome : uint8_t { kUnmatched, kUnchecked, kIgnored, kPass, kConsequence, kCause };

// A leaf of the target, beside its counterpart.
struct Cell {
  Port golden;
  Measurement measurement;
  double expected = 0;  // The relative error that noise would typically leave.
  double allowed = 0;   // The largest that counts as noise.
  Outcome outcome = Outcome::kUnmatched;
  bool is_judged = false;
  bool is_by_checksum = false;  // Nothing says how large a mismatch is, so any one counts.
  bool is_flipped = false;      // It differs since noise has changed a discrete choice.
  bool is_garbage = false;      // It holds uninitialised memory, which no two runs share.
};

// One step of one rank, or of all ranks merged, in both runs: aligned, and every pair of tensors
// measured.
struct StepPair {
  // Told the share of the tensor files that has been read. It may be called from any thread.
  using Progress = std::function<void(double)>;

  StepPair(Graph target_graph, Graph golden_graph, const Location& place, const Mappings& mappings,
           const Progress& progress, std::shared_ptr<merge::MergedPair> of_ranks = nullptr);

  bool are_both_ours() const { return target.trace().is_ours && golden.trace().is_ours; }
  bool is_between_tools() const { return target.trace().is_ours != golden.trace().is_ours; }
  bool has_mindspore() const { return target.is_mindspore() || golden.is_mindspore(); }

  // Whether two records are in different words, so that their leaves do not pair by slot.
  bool is_port(const Node& of_target, const Node& of_golden) const;
  bool is_same_operator(const Node& of_target, const Node& of_golden) const;

  // Null if the node has no counterpart.
  const Node* golden_node(size_t node) const;
  const Leaf* golden_leaf(Port port) const;
  Port golden_port(Port target_port) const { return cell(target_port).golden; }
  Port target_port(Port golden_port) const;
  bool is_target_only(Port target_tensor) const;
  bool is_golden_only(Port golden_tensor) const;
  bool arguments_differ(size_t node) const;  // Of those that are not tensors, in either run.
  bool uses_float16(size_t node) const;      // In either run.
  double largest_input_error(size_t node) const;
  Cell& cell(Port port) { return cells[port.node][port.leaf]; }
  const Cell& cell(Port port) const { return cells[port.node][port.leaf]; }
  const Leaf& leaf(Port port) const { return target[port]; }

  int64_t step;
  int64_t rank;
  Graph target;
  Graph golden;
  std::shared_ptr<merge::MergedPair> merged;  // Null unless the runs' layouts differ.
  Alignment alignment;
  std::vector<std::vector<Cell>> cells;
  std::vector<std::string> unreadable_files;  // Each with its cause.
  // Nodes, each with the number of its cause. The golden run's count on from the target's.
  std::vector<std::pair<size_t, size_t>> blamed;
  // By node: the error of a parameter's change. It is this that the result's cell has limits for.
  std::map<size_t, double> update_errors;
  bool hashes_differently = false;  // Some checksums are of widened values in just one run.
};

// torch.nn.functional hands us by keyword what msprobe sees by position. This is the slot that one
// of msprobe's has in our record of the same call.
std::string slot_by_keyword(const std::string& slot, const Record& ours);

}  // namespace tensorprobe
