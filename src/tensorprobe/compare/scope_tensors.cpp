// The tensors of the records that scope_matching.cpp has paired.

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/scope_matching.h"

namespace tensorprobe {
namespace {

// Beyond this, two tensors have nothing to do with each other.
constexpr double kUnrelated = 0.5;

enum class Part : uint8_t { kInput, kParameter, kOutput };

Part part_of(const Leaf& leaf) {
  if (leaf.is_output) return Part::kOutput;
  return leaf.slot.starts_with("parameters.") ? Part::kParameter : Part::kInput;
}

void add_to(std::vector<double>& sum, const std::vector<double>& term) {
  sum.resize(std::max(sum.size(), term.size()));
  std::transform(term.begin(), term.end(), sum.begin(), sum.begin(), std::plus<>());
}

void add_piece(TensorInfo& whole, const TensorInfo& piece) {
  const double before = count_of(whole);
  const double added = count_of(piece);
  if (added == 0) return;
  whole.shape = {static_cast<int64_t>(before + added)};
  if (!whole.max || !piece.max) {
    whole.max.reset();
    return;
  }
  const auto value = [](const std::optional<Number>& figure) {
    return to_double(figure.value_or(0.0));
  };
  whole.kept_norm = std::hypot(norm_of(whole), norm_of(piece));
  whole.max = std::max(value(whole.max), value(piece.max));
  whole.min = std::min(value(whole.min), value(piece.min));
  whole.mean = (value(whole.mean) * before + value(piece.mean) * added) / (before + added);
  whole.norm = std::hypot(value(whole.norm), value(piece.norm));
  whole.nan_count += piece.nan_count;
  whole.inf_count += piece.inf_count;
  whole.masked_count += piece.masked_count;
  add_to(whole.sketch, piece.sketch);
  add_to(whole.positions, piece.positions);
}

// As [2, 3] and [3, 2], and unlike [6].
bool has_other_axis_order(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a != b && std::ranges::is_permutation(a, b);
}

// Figures that were added up in another order differ in their last bits, even for equal integers.
Measurement measure_figures(const TensorInfo& target, const TensorInfo& golden) {
  constexpr double kOfSums = 2e-7;
  Measurement measured = measure(target, golden, nullptr, false);
  if (measured.mismatch == Mismatch::kNo && measured.distance <= kOfSums * measured.size) {
    measured.distance = 0;
    measured.differs = false;
  }
  return measured;
}

// An engine may keep its axes in another order, and says so by its shape.
std::optional<Measurement> measure_reordered(TensorInfo target, TensorInfo golden,
                                             const Measurement& in_order) {
  if (in_order.error() <= kUnrelated || !has_other_axis_order(target.shape, golden.shape))
    return std::nullopt;
  target.sketch = golden.sketch = {};
  return measure_figures(target, golden);
}

// Whether a tensor is a shard of the other, or its one row for the last token.
bool is_part_of(const TensorInfo& part, const TensorInfo& whole) {
  if (part.placement)
    return element_count(part.placement->global_shape) == element_count(whole.shape);
  const size_t axes = whole.shape.size();
  return axes > 1 &&
         count_of(part) * static_cast<double>(whole.shape[axes - 2]) == count_of(whole) &&
         (part.shape.size() == 1 ||
          (!part.shape.empty() && part.shape.back() == whole.shape.back()));
}

struct Candidate {
  size_t leaf;
  const std::string* slot;
  // What merged ranks hold may be copies or shards, and so has several sizes until it is fitted.
  // The first is as it stands.
  std::vector<TensorInfo> forms;
};

std::vector<Candidate> candidates(const StepPair& pair, size_t side, const CallPieces& calls,
                                  Part part) {
  const Graph& graph = graph_at(pair, side);
  std::vector<Candidate> found;
  const std::vector<Leaf>& leaves = graph[calls.back()].leaves;
  for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    if (leaves[leaf].tensor == nullptr || part_of(leaves[leaf]) != part) continue;
    found.push_back({leaf, &leaves[leaf].slot, {joined_tensor(graph, calls, leaf)}});
    if (!pair.merged || (calls.size() > 1 && part != Part::kParameter)) continue;
    const merge::Pieces& pieces = pair.merged->sides[side].pieces.at(leaves[leaf].tensor);
    for (const merge::Recipe& recipe : merge::recipes_for(pieces, false)) {
      if (std::optional<TensorInfo> whole = merge::make_whole(pieces, recipe))
        found.back().forms.push_back(std::move(*whole));
    }
  }
  return found;
}

// Nothing if they have no size in common.
std::optional<double> least_error(const Candidate& own, const Candidate& other) {
  constexpr double kWorst = 2;
  std::optional<double> least;
  for (const TensorInfo& a : own.forms) {
    for (const TensorInfo& b : other.forms) {
      if (count_of(a) == count_of(b))
        least = std::min(least.value_or(kWorst), measure(a, b, nullptr).error());
    }
  }
  return least;
}

// The first of its size and sort, unless the values show that it is another. Null if there is none.
const Candidate* likeliest(const Candidate& own, const std::vector<Candidate>& others, Part part) {
  constexpr double kClearlyCloser = 10;
  const Candidate* best = nullptr;
  double least = 0;
  for (const Candidate& other : others) {
    if (part == Part::kParameter && *own.slot != *other.slot) continue;
    const std::optional<double> error = least_error(own, other);
    if (!error) continue;
    const bool is_alike = (rounding_of(own.forms[0]) > 0) == (rounding_of(other.forms[0]) > 0);
    // A mask may be of booleans in one run, and be added in the other.
    if (!is_alike && part == Part::kInput && *error > 0) continue;
    if (best == nullptr || kClearlyCloser * *error < least)
      std::tie(best, least) = std::pair(&other, *error);
  }
  return best;
}

// A program may show a tensor on only some of its ranks, as a result on the first. Unlike a call
// that only some ranks make, that is to be compared. Returns whether it was so.
bool admit_partial_call(StepPair& pair, const ScopeMatch& match) {
  bool is_partial = false;
  for (size_t side = 0; side < 2 && pair.merged; ++side) {
    if (!is_native(graph_at(pair, side))) continue;
    merge::Source& source = pair.merged->sides[side].sources[match[side].back()];
    is_partial = std::exchange(source.is_partial, false) || is_partial;
  }
  return is_partial;
}

void pair_part(StepPair& pair, const ScopeMatch& match, Part part, bool is_partial) {
  const size_t side = engine_side(pair.target);
  const std::vector<Candidate> own = candidates(pair, side, match[side], part);
  std::vector<Candidate> others = candidates(pair, 1 - side, match[1 - side], part);
  bool has_any = false;
  const auto join = [&](const Candidate& one, const Candidate& other) {
    const Port port{match[0].back(), (side == 0 ? one : other).leaf};
    if (!pair.alignment.mapped.leaves.contains(port))
      pair.cell(port).golden = {match[1].back(), (side == 0 ? other : one).leaf};
    has_any = true;
  };
  for (const Candidate& one : own) {
    const Candidate* other = likeliest(one, others, part);
    if (other == nullptr) continue;
    join(one, *other);
    others.erase(others.begin() + (other - others.data()));
  }
  if (part != Part::kOutput || has_any || is_partial || own.empty() || others.empty()) return;
  const auto is_related = [&](const Candidate& other) {
    return is_part_of(own[0].forms[0], other.forms[0]) ||
           is_part_of(other.forms[0], own[0].forms[0]);
  };
  if (std::ranges::none_of(others, is_related)) join(own[0], others[0]);  // That is a finding.
}

}  // namespace

TensorInfo joined_tensor(const Graph& graph, std::span<const size_t> pieces, size_t leaf) {
  const Leaf& last = graph[Port{pieces.back(), leaf}];
  TensorInfo whole = *last.tensor;
  if (pieces.size() == 1 || part_of(last) == Part::kParameter) return whole;
  bool is_placed = whole.placement.has_value();
  for (const size_t index : pieces.first(pieces.size() - 1)) {
    const std::vector<Leaf>& leaves = graph[index].leaves;
    const auto piece = std::ranges::find(leaves, last.slot, &Leaf::slot);
    if (piece == leaves.end() || piece->tensor == nullptr) continue;
    const std::optional<Placement>& placement = piece->tensor->placement;
    is_placed = is_placed && placement && placement->global_shape == whole.placement->global_shape;
    add_piece(whole, *piece->tensor);
  }
  if (!is_placed || element_count(whole.placement->global_shape) != element_count(whole.shape))
    whole.sketch.clear();
  whole.placement.reset();
  whole.checksum.clear();
  return whole;
}

void pair_scope_tensors(StepPair& pair) {
  for (size_t node = 0; node < pair.cells.size(); ++node) {
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      if (!pair.alignment.mapped.leaves.contains(port)) pair.cell(port).golden = {};
    }
  }
  for (const ScopeMatch& match : match_scopes(pair.target, pair.golden, pair.alignment)) {
    const bool is_partial = admit_partial_call(pair, match);
    for (const Part part : {Part::kInput, Part::kParameter, Part::kOutput})
      pair_part(pair, match, part, is_partial);
  }
}

void measure_scope_tensors(StepPair& pair) {
  for (const ScopeMatch& match : match_scopes(pair.target, pair.golden, pair.alignment)) {
    const size_t node = match[0].back();
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      Cell& cell = pair.cell(port);
      if (pair.leaf(port).tensor == nullptr || pair.is_target_only(port) ||
          cell.golden.node != match[1].back()) {
        continue;
      }
      TensorInfo target = joined_tensor(pair.target, match[0], port.leaf);
      TensorInfo golden = joined_tensor(pair.golden, match[1], cell.golden.leaf);
      if (match[0].size() + match[1].size() > 2 && part_of(pair.leaf(port)) != Part::kParameter) {
        cell.measurement = measure_figures(target, golden);
        cell.is_by_checksum = false;
      }
      if (auto reordered =
              measure_reordered(std::move(target), std::move(golden), cell.measurement))
        cell.measurement = std::move(*reordered);
    }
  }
}

}  // namespace tensorprobe
