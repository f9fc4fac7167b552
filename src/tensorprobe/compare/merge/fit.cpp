#include "tensorprobe/compare/merge/fit.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/merge/intermediates.h"
#include "tensorprobe/compare/merge/rank_step.h"
#include "tensorprobe/compare/merge/routing.h"
#include "tensorprobe/compare/merge/saved_shards.h"

namespace tensorprobe::merge {
namespace {

// The error that stands for a sum of which nothing can be checked.
constexpr double kBlindError = 0.02;
constexpr double kWorstError = 1.5;
// A later recipe is less likely, so it must fit this much better.
constexpr double kClearlyBetter = 0.5;
constexpr double kGoodEnough = 1e-6;
constexpr double kShareOfWorst = 0.01;

double error_between(const TensorInfo& target, const TensorInfo& golden) {
  if (target.max && golden.max)
    return std::min(measure(target, golden, nullptr).error(), kWorstError);
  if (!have_like_sketches(target, golden)) return kBlindError;
  const double distance = sketch_distance(target.sketch, golden.sketch);
  const double size = std::max(sketch_norm(target.sketch), sketch_norm(golden.sketch));
  return distance == 0 ? 0 : std::min(distance / size, kWorstError);
}

// A recipe, with each choice of the copies that differ.
struct Candidate {
  std::vector<std::pair<Recipe, TensorInfo>> wholes;
  bool copies_unlike_peers;
  bool copies_unlike_passes;
};

Candidate candidate_of(const Pieces& pieces, Recipe recipe, bool do_peers_agree,
                       bool do_passes_agree) {
  const bool of_peers = !recipe.is_at_once && recipe.of_peers.form == Form::kCopy;
  const bool of_passes = recipe.of_passes.form == Form::kCopy;
  const bool sums_copies = (recipe.of_peers.form == Form::kSum && do_peers_agree) ||
                           (recipe.of_passes.form == Form::kSum && do_passes_agree);
  Candidate candidate{{}, of_peers && !do_peers_agree, of_passes && !do_passes_agree};
  for (size_t at = 0; at < pieces.all.size(); ++at) {
    recipe.of_peers.chosen = at % pieces.peers;
    recipe.of_passes.chosen = at / pieces.peers;
    if ((!of_peers && recipe.of_peers.chosen > 0) || (!of_passes && recipe.of_passes.chosen > 0))
      continue;
    std::optional<TensorInfo> whole = make_whole(pieces, recipe);
    if (!whole) break;
    const auto is_same = [&](const auto& known) {
      const TensorInfo& other = known.second;
      return other.sketch == whole->sketch && other.norm == whole->norm && other.max == whole->max;
    };
    // A sum that cannot be checked must not stand in for copies that can.
    const bool is_needless = sums_copies && !whole->max && whole->sketch.empty();
    if (!is_needless && std::ranges::none_of(candidate.wholes, is_same))
      candidate.wholes.emplace_back(recipe, std::move(*whole));
  }
  return candidate;
}

std::vector<Candidate> candidates(const Pieces& pieces, bool may_be_sum,
                                  const std::vector<double>& scales) {
  const bool do_peers_agree = pieces.do_peers_agree();
  const bool do_passes_agree = pieces.do_passes_agree();
  std::vector<Candidate> found;
  for (Recipe recipe : recipes_for(pieces, may_be_sum)) {
    for (const double scale : scales) {
      recipe.scale = scale;
      Candidate candidate = candidate_of(pieces, recipe, do_peers_agree, do_passes_agree);
      if (!candidate.wholes.empty()) found.push_back(std::move(candidate));
    }
  }
  return found;
}

struct Choice {
  std::array<Recipe, 2> recipes;
  std::array<TensorInfo, 2> wholes;
};

// Copies are known by the one that fits best, and judged by the one that fits worst.
std::optional<Choice> choose(const std::vector<Candidate>& targets,
                             const std::vector<Candidate>& goldens) {
  std::optional<Choice> choice;
  double least = INFINITY;
  for (size_t at = 0; at < targets.size() * goldens.size() && least > kGoodEnough; ++at) {
    const Candidate& target = targets[at / goldens.size()];
    const Candidate& golden = goldens[at % goldens.size()];
    if (count_of(target.wholes[0].second) != count_of(golden.wholes[0].second) ||
        (target.copies_unlike_peers && golden.copies_unlike_peers) ||
        (target.copies_unlike_passes && golden.copies_unlike_passes)) {
      continue;
    }
    std::vector<double> errors;
    for (const auto& own : target.wholes) {
      for (const auto& other : golden.wholes)
        errors.push_back(error_between(own.second, other.second));
    }
    const auto [best, worst] = std::ranges::minmax_element(errors);
    const double misfit = *best + kShareOfWorst * *worst;
    if (misfit >= kClearlyBetter * least) continue;
    least = misfit;
    const auto position = static_cast<size_t>(worst - errors.begin());
    const auto& own = target.wholes[position / golden.wholes.size()];
    const auto& other = golden.wholes[position % golden.wholes.size()];
    choice = {{own.first, other.first}, {own.second, other.second}};
  }
  return choice;
}

// A sum's extremes and norm are taken to agree as far as its sketch does.
void complete_sums(std::array<TensorInfo, 2>& wholes) {
  if (!have_like_sketches(wholes[0], wholes[1])) return;
  if (!wholes[0].max && !wholes[1].max && wholes[1].unread.empty()) {
    TensorInfo& golden = wholes[1];
    golden.norm = golden.kept_norm = sketch_norm(golden.sketch);
    golden.max = std::min(golden.kept_norm, 4 * rms_of(golden));
    golden.min = -to_double(*golden.max);
  }
  const size_t lacking = wholes[0].max ? 1 : 0;
  TensorInfo& sum = wholes[lacking];
  const TensorInfo& other = wholes[1 - lacking];
  if (sum.max) return;
  const double theirs = sketch_norm(other.sketch);
  sum.norm = sum.kept_norm = sketch_norm(sum.sketch) * (theirs > 0 ? norm_of(other) / theirs : 1);
  sum.max = other.max;
  sum.min = other.min;
}

// Integers are compared exactly, but adding up the pieces' figures has rounded those.
void forgive_rounding(TensorInfo& target, const TensorInfo& golden, bool are_both_ours) {
  if (rounding_of(target) > 0 || !golden.norm || !golden.mean) return;
  // msprobe takes them in float32.
  const double most = (are_both_ours ? 1e-13 : 2e-6) * norm_of(golden);
  if (measure(target, golden, nullptr).distance > most) return;
  target.mean = golden.mean;
  target.norm = golden.norm;
  if (have_like_sketches(target, golden)) target.sketch = golden.sketch;
}

bool has_guessed_shape(const Pieces& pieces, const TensorInfo& whole) {
  return pieces.all.size() > 1 &&
         (whole.placement || whole.shape.size() != pieces.all[0].tensor->shape.size());
}

// A mean over a share of the batch, or over microbatches, scales all gradients by such a ratio.
std::vector<double> ratios(size_t target_passes, size_t golden_passes) {
  std::set<double> found;
  for (size_t below = 1; below <= target_passes; ++below) {
    for (size_t above = 1; above <= golden_passes && target_passes % below == 0; ++above) {
      if (golden_passes % above != 0 || above == below) continue;
      found.insert(static_cast<double>(above) / static_cast<double>(below));
    }
  }
  std::vector<double> all{1};
  all.insert(all.end(), found.begin(), found.end());
  return all;
}

// Their gradients are complete only once the stages have added them up.
std::set<std::string> tied_parameters(const Graph& graph) {
  std::set<std::string> tied;
  std::map<std::string_view, std::string_view> users;
  for (const Node& node : graph.nodes()) {
    for (const Leaf& leaf : node.leaves) {
      if (leaf.tensor == nullptr || leaf.tensor->parameter.empty()) continue;
      const std::string& module = node.record->module;
      if (users.try_emplace(leaf.tensor->parameter, module).first->second != module)
        tied.insert(leaf.tensor->parameter);
    }
  }
  return tied;
}

// 0 if it says nothing.
uint64_t identity_of(const Pieces& pieces) {
  uint64_t key = 0;
  for (const Piece& piece : pieces.all) {
    const uint64_t own = fingerprint(*piece.tensor);
    if (own != 0) key = mixed(key, own);
  }
  return key;
}

// What the model returns for good must have been reduced, unless it is a rank's share of a loss.
std::set<uint64_t> final_results(const Graph& graph, const MergedStep& merged) {
  std::set<uint64_t> results;
  for (size_t index = 0; index < graph.size(); ++index) {
    if (!merged.sources[index].is_final) continue;
    for (const Leaf& leaf : graph[index].leaves) {
      if (leaf.tensor != nullptr &&
          (leaf.is_output || graph[index].record->kind == RecordKind::kOutputs))
        results.insert(identity_of(merged.pieces.at(leaf.tensor)));
    }
  }
  results.erase(0);
  return results;
}

void keep_last_of_each_rank(Pieces& pieces) {
  std::vector<Piece> kept;
  for (Piece& piece : pieces.all) {
    const auto earlier = std::ranges::find(kept, piece.rank, &Piece::rank);
    (earlier == kept.end() ? kept.emplace_back() : *earlier) = std::move(piece);
  }
  pieces.all = std::move(kept);
}

class Fitter {
 public:
  Fitter(StepPair& pair, MergedPair& merged)
      : pair_(pair),
        sides_(merged.sides),
        ratios_(ratios(sides_[0].passes, sides_[1].passes)),
        tied_{tied_parameters(pair.target), tied_parameters(pair.golden)},
        results_{final_results(pair.target, sides_[0]), final_results(pair.golden, sides_[1])} {}

  void fit(size_t index) {
    const size_t other = pair_.alignment.golden_of[index];
    if (other == kNone) return;
    const bool is_partial =
        sides_[0].sources[index].is_partial || sides_[1].sources[other].is_partial;
    for (Port port{index, 0}; port.leaf < pair_.cells[index].size(); ++port.leaf) {
      const Leaf* golden = pair_.golden_leaf(port);
      if (golden == nullptr || golden->tensor == nullptr || pair_.leaf(port).tensor == nullptr)
        continue;
      try {
        if (is_partial || is_unfinished(port) || !fit(port)) pair_.cell(port).golden = {};
      } catch (const Error& error) {
        pair_.unreadable_files.emplace_back(error.what());
        pair_.cell(port).golden = {};
      }
    }
    if (pair_.target[index].record->kind == RecordKind::kUpdate) fit_update(index, other);
  }

 private:
  // Whether a parameter's gradient has more in it than the passes of its group have given. msprobe
  // records the running total, and so is FSDP's, to which all replicas have added.
  bool has_other_passes(size_t side, const Leaf& gradient) const {
    const MergedStep& step = sides_[side];
    const Pieces& pieces = step.pieces.at(gradient.tensor);
    if (is_running_total(side) && pieces.passes() < step.passes) return true;
    return (!step.folds_replicas || step.microbatches > 1) &&
           !pieces.all[0].tensor->distribution.is_null();
  }

  bool is_running_total(size_t side) const {
    return sides_[side].microbatches > 1 &&
           !(side == 0 ? pair_.target : pair_.golden).trace().is_ours;
  }

  // Whether the rest of a tensor is added by a later call, or on another stage.
  bool is_unfinished(Port port) const {
    const Node& target = pair_.target[port.node];
    const Node& golden = *pair_.golden_node(port.node);
    if (target.record->kind == RecordKind::kParameterGradients) {
      if (has_other_passes(0, pair_.leaf(port)) || has_other_passes(1, *pair_.golden_leaf(port)))
        return true;
      return sides_[0].stages != sides_[1].stages &&
             (tied_[0].contains(parameter_name(target, pair_.leaf(port))) ||
              tied_[1].contains(parameter_name(golden, *pair_.golden_leaf(port))));
    }
    // A row-parallel layer adds its bias after the reduction.
    return target.record->kind == RecordKind::kCall && !target.record->is_gradient &&
           pair_.leaf(port).is_output && multiplies_matrices(target.family) &&
           !pair_.alignment.is_certain[port.node] &&
           float_inputs(target).size() != float_inputs(golden).size();
  }

  std::vector<double> scales_for(Port port, bool is_free) const {
    const Record& record = *pair_.target[port.node].record;
    const TensorInfo& golden = *pair_.golden_leaf(port)->tensor;
    if (!is_free || rounding_of(golden) == 0) return {1};
    // A loss may be a mean or a sum, and so may its gradient.
    if (count_of(*sides_[1].pieces.at(&golden).all[0].tensor) == 1) return ratios_;
    if (record.phase != Phase::kBackward && !record.is_gradient) return {1};
    if (!gradient_scale_) return record.is_gradient ? ratios_ : std::vector{1.0};
    if (record.is_gradient || *gradient_scale_ == 1) return {*gradient_scale_};
    return {*gradient_scale_, 1};
  }

  // False if the two cannot be the same tensor, and the calls need not be the same either.
  bool fit(Port port) {
    const Node& node = pair_.target[port.node];
    const Leaf& leaf = pair_.leaf(port);
    const std::array tensors{leaf.tensor, pair_.golden_leaf(port)->tensor};
    const std::array pieces{&sides_[0].pieces.at(tensors[0]), &sides_[1].pieces.at(tensors[1])};
    const bool is_weight =
        !is_parameter_gradient(node, leaf) && !parameter_name(node, leaf).empty();
    const bool is_free = !is_weight && node.record->kind != RecordKind::kUpdate;
    const std::vector<double> scales = scales_for(port, is_free);
    if (pieces[0]->all.size() + pieces[1]->all.size() == 2 && scales == std::vector{1.0})
      return count_of(*tensors[0]) == count_of(*tensors[1]) || must_be_alike(port);
    for (size_t side = 0; side < 2; ++side) {
      if (node.record->kind == RecordKind::kParameterGradients && is_running_total(side))
        keep_last_of_each_rank(*pieces[side]);
      read_sketches(*pieces[side]);
    }

    const auto candidates_of = [&](size_t side, const std::vector<double>& factors) {
      const bool is_final = results_[side].contains(identity_of(*pieces[side]));
      return candidates(*pieces[side], is_free && !is_final, factors);
    };
    std::optional<Choice> choice = choose(candidates_of(0, scales), candidates_of(1, {1}));
    if (!choice) return is_weight || must_be_alike(port);
    auto& [recipes, wholes] = *choice;
    for (size_t side = 0; side < 2; ++side) pieces[side]->recipe = recipes[side];
    if (!have_like_sketches(wholes[0], wholes[1]))
      place_by_files(pieces, {wholes.data(), &wholes[1]}, is_weight);
    complete_sums(wholes);
    forgive_rounding(wholes[0], wholes[1], pair_.are_both_ours());
    if (!gradient_scale_ && node.record->is_gradient && count_of(wholes[0]) > 1 &&
        count_of(*pieces[1]->all[0].tensor) > 1 && wholes[0].max && norm_of(wholes[0]) > 0) {
      gradient_scale_ = recipes[0].scale;
    }
    for (size_t side = 0; side < 2; ++side) {
      if (has_guessed_shape(*pieces[side], wholes[side]))
        wholes[side].shape = wholes[1 - side].shape;
      describe(*pieces[side], wholes[side]);
      wholes[side].producer = tensors[side]->producer;
      wholes[side].parameter = tensors[side]->parameter;
      // merged_trace() has made it, for this leaf alone.
      *const_cast<TensorInfo*>(tensors[side]) = wholes[side];  // NOLINT(*-const-cast)
    }
    return true;
  }

  bool must_be_alike(Port port) const {
    return pair_.alignment.is_certain[port.node] && !has_other_operands(port);
  }

  // A share of the batch may take another way to the same result, as one that needs no mask does.
  bool has_other_operands(Port port) const {
    const std::array nodes{port.node, pair_.alignment.golden_of[port.node]};
    if (pair_.target[port.node].record->is_gradient != pair_.leaf(port).is_output) return false;
    const auto is_odd = [&](size_t side) {
      const size_t forward = (side == 0 ? pair_.target : pair_.golden)[nodes[side]].forward;
      const MergedStep& step = sides_[side];
      const Leaf& leaf = side == 0 ? pair_.leaf(port) : *pair_.golden_leaf(port);
      const bool is_of_some = step.pieces.at(leaf.tensor).all.size() * step.stages <
                              step.sources[nodes[side]].calls.size();
      return step.passes > 1 &&
             (is_of_some || step.sources[forward == kNone ? nodes[side] : forward].is_odd);
    };
    return is_odd(0) || is_odd(1);
  }

  // The change is the parameter after the step, less the one before.
  void fit_update(size_t index, size_t other) {
    std::array<const TensorInfo*, 2> results{};
    for (size_t side = 0; side < 2; ++side) {
      const Node& node = side == 0 ? pair_.target[index] : pair_.golden[other];
      const size_t result = first_result(node);
      std::vector<double>& update = sides_[side].sources[side == 0 ? index : other].merged->update;
      if (result == kNone || node.leaves[0].tensor == nullptr || update.empty()) return;
      const TensorInfo& before = *node.leaves[0].tensor;
      const TensorInfo& after = *(results[side] = node.leaves[result].tensor);
      if (sides_[side].pieces.at(&after).all.size() == 1) continue;
      if (!have_like_sketches(before, after)) return update.clear();
      std::ranges::transform(after.sketch, before.sketch, update.begin(), std::minus());
      const TensorInfo* implied = node.leaves.back().tensor;
      // Of copies that differ, the two may be those of different ranks.
      if (implied != nullptr && implied != &after &&
          (implied->placement != after.placement ||
           !sides_[side].pieces.at(implied).do_copies_agree()))
        const_cast<TensorInfo*>(implied)->sketch.clear();  // NOLINT(*-const-cast)
    }
    if (!have_like_sketches(*results[0], *results[1]))
      sides_[0].sources[index].merged->update.clear();
  }

  StepPair& pair_;
  std::array<MergedStep, 2>& sides_;
  std::vector<double> ratios_;
  std::array<std::set<std::string>, 2> tied_;
  std::array<std::set<uint64_t>, 2> results_;
  std::optional<double> gradient_scale_;  // As the first gradient shows it.
};

}  // namespace

void fit_pieces(StepPair& pair, MergedPair& merged) {
  Fitter fitter(pair, merged);
  // The gradients of activations show the scale, and those of parameters may come before them.
  for (const bool of_parameters : {false, true}) {
    for (size_t index = 0; index < pair.target.size(); ++index) {
      if ((pair.target[index].record->kind == RecordKind::kParameterGradients) == of_parameters)
        fitter.fit(index);
    }
  }
  unpair_routing(pair);
  unpair_intermediates(pair);
}

}  // namespace tensorprobe::merge
