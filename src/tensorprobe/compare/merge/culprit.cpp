#include "tensorprobe/compare/merge/culprit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/merge/reductions.h"
#include "tensorprobe/compare/merge/saved_shards.h"
#include "tensorprobe/compare/merge/shard_clues.h"

namespace tensorprobe::merge {
namespace {

// A piece with less than this share of the worst one's error is taken to be sound.
constexpr double kLeastShare = 0.3;

using Ranks = std::set<int64_t>;

Ranks worst_ranks(const Pieces& pieces, const std::vector<double>& errors) {
  Ranks ranks;
  const double most = errors.empty() ? 0 : std::ranges::max(errors);
  for (size_t at = 0; at < errors.size(); ++at) {
    if (most > 0 && errors[at] >= kLeastShare * most) ranks.insert(pieces.all[at].rank);
  }
  return ranks;
}

double error_between(const TensorInfo& target, const TensorInfo& golden) {
  return std::min(2.0, measure(target, golden, nullptr).error());
}

Ranks by_non_finite(const Pieces& pieces) {
  Ranks ranks;
  for (const Piece& piece : pieces.all) {
    const TensorInfo& tensor = *piece.tensor;
    if (count_of(tensor) > 0 && tensor.norm && !std::isfinite(to_double(*tensor.norm)))
      ranks.insert(piece.rank);
  }
  return ranks;
}

// Where both runs cut the tensor alike.
Ranks by_like_pieces(const Pieces& target, const Pieces& golden) {
  if (target.peers != golden.peers || target.peers == 1 || target.passes() + golden.passes() > 2 ||
      target.recipe.scale != 1) {
    return {};
  }
  std::vector<double> errors;
  errors.reserve(target.peers);
  for (size_t at = 0; at < target.peers; ++at)
    errors.push_back(error_between(*target.all[at].tensor, *golden.all[at].tensor));
  return worst_ranks(target, errors);
}

// The ranks that remain once each copy has been held against the golden run.
Ranks by_copies(const Pieces& pieces, const TensorInfo& golden) {
  Recipe recipe = pieces.recipe;
  std::map<std::pair<size_t, size_t>, double> known;
  std::vector<double> errors;
  for (size_t at = 0; at < pieces.all.size(); ++at) {
    if (recipe.of_peers.form == Form::kCopy) recipe.of_peers.chosen = at % pieces.peers;
    if (recipe.of_passes.form == Form::kCopy) recipe.of_passes.chosen = at / pieces.peers;
    if (recipe.is_at_once) return pieces.ranks();
    const auto [entry, is_new] =
        known.try_emplace({recipe.of_peers.chosen, recipe.of_passes.chosen});
    if (is_new) {
      const std::optional<TensorInfo> whole = make_whole(pieces, recipe);
      if (!whole || !whole->max) return pieces.ranks();
      entry->second = error_between(*whole, golden);
    }
    errors.push_back(entry->second);
  }
  const Ranks ranks = worst_ranks(pieces, errors);
  return ranks.empty() ? pieces.ranks() : ranks;
}

Suspicion suspect(const StepPair& pair, Port port, bool is_gathered) {
  const TensorInfo& golden = *pair.golden_leaf(port)->tensor;
  const Pieces& pieces = pair.merged->sides[0].pieces.at(pair.leaf(port).tensor);
  const Pieces& goldens = pair.merged->sides[1].pieces.at(&golden);
  const auto sure = [](Ranks ranks) { return Suspicion{std::move(ranks), Certainty::kSure}; };
  if (pair.cell(port).measurement.mismatch == Mismatch::kNonFinite) {
    if (Ranks ranks = by_non_finite(pieces); !ranks.empty()) return sure(ranks);
  }
  if (Ranks ranks = by_like_pieces(pieces, goldens); !ranks.empty()) return sure(ranks);
  try {
    if (Ranks ranks = worst_ranks(pieces, errors_by_files(pieces, goldens)); !ranks.empty())
      return sure(ranks);
  } catch (const Error&) {
    // Whoever compares the files reports it.
  }
  const Ranks ranks = by_copies(pieces, golden);
  const Recipe& recipe = pieces.recipe;
  const bool are_copies =
      recipe.of_peers.form == Form::kCopy && recipe.of_passes.form == Form::kCopy;
  return are_copies || ranks.size() == 1 ? sure(ranks)
                                         : weigh_clues(pair, port, ranks, is_gathered);
}

void move_to_rank(const StepPair& pair, size_t node, int64_t rank, Finding& finding) {
  const std::vector<Source::Call>& calls = pair.merged->sides[0].sources[node].calls;
  const auto call = std::ranges::find(calls, rank, &Source::Call::rank);
  finding.rank = rank;
  if (call != calls.end()) finding.name = call->name;
}

// What the judge could not know of the tensors that go into the record.
std::string caveat(const StepPair& pair, Port result) {
  const Node& node = pair.target[result.node];
  if (!pair.leaf(result).is_output || pair.cell(result).measurement.mismatch != Mismatch::kNo)
    return {};
  for (const size_t leaf : float_inputs(node)) {
    const Pieces& pieces = pair.merged->sides[0].pieces.at(node.leaves[leaf].tensor);
    if (pieces.recipe.of_peers.form == Form::kSum && !node.record->is_gradient) {
      return fmt::format(" Each rank has only an addend of its {}: a reduction may {}.",
                         node.leaves[leaf].slot,
                         pieces.do_peers_agree() ? "take the mean for the sum" : "be missing");
    }
  }
  for (const size_t leaf : float_inputs(node)) {
    if (pair.cell({result.node, leaf}).measurement.method == Method::kStatistics &&
        pair.cell(result).measurement.method >= Method::kSketch) {
      return fmt::format(" Its {} was compared only by statistics, so the cause may lie earlier.",
                         node.leaves[leaf].slot);
    }
  }
  return {};
}

// The ranks that use a parameter, and have no record of its update.
Ranks idle_ranks(const StepPair& pair, size_t update) {
  const MergedStep& target = pair.merged->sides[0];
  Ranks ranks;
  for (const Node& node : pair.target.nodes()) {
    for (const Leaf& leaf : node.leaves) {
      if (leaf.tensor != nullptr && parameter_name(node, leaf) == pair.target[update].subject)
        ranks.merge(target.pieces.at(leaf.tensor).ranks());
    }
  }
  for (const int64_t rank : target.sources[update].ranks()) ranks.erase(rank);
  return ranks;
}

// A tensor that is too small may lack a shard. Returns whether it does.
bool explain_missing_shard(const StepPair& pair, Port evidence, Finding& finding) {
  const Leaf* golden = pair.golden_leaf(evidence);
  if (golden == nullptr || golden->tensor == nullptr ||
      pair.cell(evidence).measurement.mismatch != Mismatch::kShape)
    return false;
  const Node& node = pair.target[evidence.node];
  const TensorInfo& target = *pair.leaf(evidence).tensor;
  const double count = count_of(*golden->tensor);
  if (node.record->kind == RecordKind::kUpdate && count_of(target) < count) {
    if (const Ranks idle = idle_ranks(pair, evidence.node); !idle.empty()) {
      finding.kind = FindingKind::kOptimizer;
      finding.rank = *idle.begin();
      finding.message = fmt::format("The shard of {} on {} gets no update, and the others do.",
                                    node.subject, ranks_text(idle));
      return true;
    }
  }
  const Pieces& pieces = pair.merged->sides[0].pieces.at(&target);
  if (pieces.peers == 1 || !pieces.do_peers_agree() ||
      count_of(target) * static_cast<double>(pieces.peers) != count) {
    return false;
  }
  finding.message += fmt::format(" It is the same on {}, where each should have its own share.",
                                 ranks_text(pieces.ranks()));
  return true;
}

// FSDP gathers a weight before it is used, but its module and the optimizer see the shards again.
Port as_shards(const StepPair& pair, Port weight) {
  const std::string name = parameter_name(pair.target[weight.node], pair.leaf(weight));
  const auto piece_size = [&](Port port) {
    return count_of(*pair.merged->sides[0].pieces.at(pair.leaf(port).tensor).all[0].tensor);
  };
  for (size_t index = weight.node; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    for (Port port{index, 0}; port.leaf < pair.cells[index].size(); ++port.leaf) {
      const Leaf& leaf = pair.leaf(port);
      const bool is_it =
          node.record->kind == RecordKind::kUpdate
              ? port.leaf == 0 && node.subject == name
              : !is_parameter_gradient(node, leaf) && parameter_name(node, leaf) == name;
      const Measurement& measured = pair.cell(port).measurement;
      if (is_it && leaf.tensor != nullptr && measured.is_known() && measured.differs &&
          piece_size(port) < piece_size(weight)) {
        return port;
      }
    }
  }
  return weight;
}

}  // namespace

void place_finding(const StepPair& pair, size_t node, Finding& finding) {
  move_to_rank(pair, node, pair.merged->sides[0].sources[node].calls[0].rank, finding);
  if (const size_t other = pair.alignment.golden_of[node]; other != kNone)
    finding.golden_name = pair.merged->sides[1].sources[other].calls[0].name;
}

void name_culprit(const StepPair& pair, Port evidence, Finding& finding) {
  const MergedStep& target = pair.merged->sides[0];
  const size_t node = finding.place.is_golden ? evidence.node : finding.place.index;
  const Source& source = target.sources[node];
  const Ranks all = target.pieces.at(pair.leaf(evidence).tensor).ranks();
  if (finding.kind == FindingKind::kOperator) finding.message += caveat(pair, evidence);
  if (finding.place.is_golden) finding.rank = *all.begin();
  const bool is_by_arguments = source.is_odd && (finding.kind == FindingKind::kArgument ||
                                                 finding.kind == FindingKind::kOptimizer ||
                                                 finding.kind == FindingKind::kMissingGradient);
  if (!source.substituting.empty() && !finding.place.is_golden) {
    finding.message +=
        fmt::format(" The call is made only on {}.", ranks_text(source.substituting));
    return;
  }
  if (explain_missing_shard(pair, evidence, finding)) return;
  if (is_by_arguments) return;
  if (source.is_partial && all.size() > 1) {
    finding.message += fmt::format(" The call is made only on {}.", ranks_text(source.ranks()));
    return;
  }
  const Leaf* golden = pair.golden_leaf(evidence);
  if (golden == nullptr || golden->tensor == nullptr) return;
  if (explain_reduction(pair, evidence, finding) || all.size() < 2) return;
  const Port cut = finding.kind == FindingKind::kWeights ? as_shards(pair, evidence) : evidence;
  const auto [ranks, certainty] = suspect(pair, cut, cut != evidence);
  const std::string name = finding.name;
  move_to_rank(pair, node, *ranks.begin(), finding);
  if (finding.place.is_golden) finding.name = name;
  if (certainty == Certainty::kUnknown) {
    finding.message +=
        fmt::format(" It is in pieces on {}, and only whole tensors would show which is wrong.",
                    ranks_text(ranks));
  } else if (ranks == all) {
    finding.message += fmt::format(" That is so on {} alike.", ranks_text(ranks));
  } else {
    finding.message +=
        fmt::format(" The wrong piece is {}on {}.",
                    certainty == Certainty::kSure ? "" : "probably ", ranks_text(ranks));
  }
}

}  // namespace tensorprobe::merge
