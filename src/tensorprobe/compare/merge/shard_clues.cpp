#include "tensorprobe/compare/merge/shard_clues.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe::merge {
namespace {

using Ranks = std::set<int64_t>;
using Vector = std::vector<double>;

// Of 32 buckets, chance leaves more than this share unexplained in all but 1 of 10,000 cases.
constexpr double kMostUnexplained = 0.45;
constexpr double kClearlyBetter = 0.5;
constexpr double kLeastChange = 1e-7;
constexpr size_t kMostRecords = 200;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void remove_part(Vector& from, const Vector& along) {
  const double factor = dot(from, along) / dot(along, along);
  for (size_t at = 0; at < from.size(); ++at) from[at] -= factor * along[at];
}

// The share of the error's square that no combination of the directions explains.
double unexplained(Vector error, std::vector<Vector> directions) {
  const double all = dot(error, error);
  for (size_t at = 0; at < directions.size(); ++at) {
    if (!(dot(directions[at], directions[at]) > 0)) continue;
    remove_part(error, directions[at]);
    for (size_t later = at + 1; later < directions.size(); ++later)
      remove_part(directions[later], directions[at]);
  }
  return all > 0 ? dot(error, error) / all : 1;
}

// What some ranks put into the sketch of a tensor.
Vector share_of(const Pieces& pieces, const Ranks& ranks) {
  Vector share(kBuckets);
  for (const Piece& piece : pieces.all) {
    if (!ranks.contains(piece.rank) || piece.tensor->sketch.size() != kBuckets) continue;
    std::ranges::transform(share, piece.tensor->sketch, share.begin(), std::plus());
  }
  return share;
}

// A wrong factor or function makes an error that is nearly a combination of the shard's own result
// and input. Sketches are linear, so theirs show that.
std::optional<Ranks> by_direction(const StepPair& pair, Port port, const Ranks& suspects) {
  const TensorInfo& target = *pair.leaf(port).tensor;
  const TensorInfo& golden = *pair.golden_leaf(port)->tensor;
  if (!have_like_sketches(target, golden)) return std::nullopt;
  Vector error(kBuckets);
  std::ranges::transform(target.sketch, golden.sketch, error.begin(), std::minus());
  std::vector<const Pieces*> tensors{&pair.merged->sides[0].pieces.at(&target)};
  for (const Leaf& leaf : pair.target[port.node].leaves) {
    if (pair.leaf(port).is_output && !leaf.is_output && leaf.tensor != nullptr &&
        leaf.tensor->shape == target.shape && tensors.size() < 3) {
      tensors.push_back(&pair.merged->sides[0].pieces.at(leaf.tensor));
    }
  }
  const auto left_by = [&](const Ranks& ranks) {
    std::vector<Vector> directions;
    directions.reserve(tensors.size());
    for (const Pieces* pieces : tensors) directions.push_back(share_of(*pieces, ranks));
    return unexplained(error, std::move(directions));
  };
  std::vector<std::pair<double, Ranks>> rests{{left_by(suspects), suspects}};
  for (const int64_t rank : suspects) rests.emplace_back(left_by({rank}), Ranks{rank});
  std::ranges::sort(rests);
  if (rests[0].first > kMostUnexplained || rests[0].first >= kClearlyBetter * rests[1].first)
    return std::nullopt;
  return rests[0].second;
}

double variance(const Vector& values) {
  const auto count = static_cast<double>(values.size());
  return dot(values, values) / count -
         std::pow(std::reduce(values.begin(), values.end()) / count, 2);
}

// A call changes the norms of all shards by about one factor. If one shard has made all of the
// whole's excess, then taking that away brings it into line with the others.
std::optional<int64_t> by_gain(const StepPair& pair, Port port, const Ranks& suspects) {
  const Node& node = pair.target[port.node];
  const TensorInfo& target = *pair.leaf(port).tensor;
  const std::vector<size_t> operands = float_inputs(node);
  if (!pair.leaf(port).is_output || operands.empty()) return std::nullopt;
  const Pieces& inputs = pair.merged->sides[0].pieces.at(node.leaves[operands[0]].tensor);
  const Pieces& results = pair.merged->sides[0].pieces.at(&target);
  if (inputs.all.size() != results.all.size() || !results.do_copies_agree() ||
      results.recipe.of_peers.form == Form::kSum || results.recipe.of_passes.form == Form::kSum) {
    return std::nullopt;
  }
  const double excess =
      (std::pow(norm_of(target), 2) - std::pow(norm_of(*pair.golden_leaf(port)->tensor), 2)) /
      std::pow(results.recipe.scale, 2);
  const auto scatter_without = [&](int64_t rank) {
    const auto share = static_cast<double>(std::ranges::count(results.all, rank, &Piece::rank));
    Vector gains;
    for (size_t at = 0; at < results.all.size(); ++at) {
      const double squares = std::pow(norm_of(*results.all[at].tensor), 2) -
                             (results.all[at].rank == rank ? excess / share : 0);
      gains.push_back(std::log(squares) - 2 * std::log(norm_of(*inputs.all[at].tensor)));
    }
    return variance(gains);
  };
  const double scatter = scatter_without(-1);
  std::vector<int64_t> fitting;
  for (const int64_t rank : suspects) {
    if (scatter_without(rank) < kClearlyBetter * scatter) fitting.push_back(rank);
  }
  return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
}

// Each extreme of a whole lies in one shard. If it goes beyond the golden run's, that shard is
// wrong; if it is the same, that shard is probably sound. An error stays in its shard until the
// ranks communicate, so the records that follow have a vote too.
class Votes {
 public:
  Votes(const StepPair& pair, Port start, const Ranks& suspects, bool is_gathered)
      : pair_(pair), noise_(pair.cell(start).expected) {
    for (const int64_t rank : suspects) votes_[rank] = {};
    const double norm = norm_of(*pair.golden_leaf(start)->tensor);
    // Values in another order leave all extremes as they were.
    if (std::abs(norm_of(*pair.leaf(start).tensor) - norm) > kLeastChange * norm || !is_gathered)
      count(start);
    if (is_gathered) return;
    const Record& first = *pair.target[start.node].record;
    const size_t end = std::min(pair.target.size(), start.node + kMostRecords);
    for (size_t node = start.node; node < end; ++node) {
      if (pair.target[node].record->phase != first.phase) break;
      have_peers_met_ = have_peers_met_ || pair.target[node].family == Family::kCollective;
      for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
        if (pair.leaf(port).is_output && !pair.target[node].producers[port.leaf] && port != start)
          count(port);
      }
    }
  }

  Suspicion result() const {
    Ranks guilty;
    Ranks unspoken;
    Ranks all;
    double most = 0;
    for (const auto& [rank, votes] : votes_) most = std::max(most, votes.balance());
    for (const auto& [rank, votes] : votes_) {
      all.insert(rank);
      if (most > 0 && votes.balance() > most / 4) guilty.insert(rank);
      if (votes.balance() >= 0) unspoken.insert(rank);
    }
    const bool is_proved = guilty.size() == 1 && votes_.at(*guilty.begin()).beyond > 0 &&
                           votes_.at(*guilty.begin()).same == 0;
    // With no word for the others, they may be wrong too.
    if (!guilty.empty())
      return {guilty, is_proved && unspoken == guilty ? Certainty::kSure : Certainty::kLikely};
    if (unspoken.size() == 1) return {unspoken, Certainty::kLikely};
    return {unspoken.empty() ? all : unspoken, Certainty::kUnknown};
  }

 private:
  struct Tally {
    int beyond = 0;
    int short_of = 0;  // The true extreme may also lie in another shard, and have shrunk there.
    int same = 0;

    double balance() const { return 2 * beyond + 0.5 * short_of - same; }
  };

  void count(Port port) {
    const Leaf* golden = pair_.golden_leaf(port);
    const TensorInfo* target = pair_.leaf(port).tensor;
    if (target == nullptr || golden == nullptr || golden->tensor == nullptr) return;
    const Pieces& pieces = pair_.merged->sides[0].pieces.at(target);
    const Recipe& recipe = pieces.recipe;
    const Recipe& theirs = pair_.merged->sides[1].pieces.at(golden->tensor).recipe;
    const double noise = std::max({noise_, rounding_of(*target), rounding_of(*golden->tensor)});
    const Measurement& measured = pair_.cell(port).measurement;
    const bool is_wrong = measured.mismatch == Mismatch::kNo && measured.error() > noise / 4;
    if (is_wrong && recipe.of_peers.form == Form::kCopy && pieces.do_peers_agree())
      have_peers_met_ = true;
    // A native program may show a tensor on one rank for all.
    if (pieces.all.size() == 1) return;
    const auto is_sum = [](const Recipe& of) {
      return of.of_peers.form == Form::kSum || of.of_passes.form == Form::kSum;
    };
    if (!is_wrong || is_sum(recipe) || is_sum(theirs) || !target->max || !golden->tensor->max)
      return;
    for (const auto& [extreme, sign] :
         {std::pair(&TensorInfo::max, 1), std::pair(&TensorInfo::min, -1)}) {
      const double own = to_double(*(target->*extreme));
      const double excess = sign * (own - to_double(*(golden->tensor->*extreme))) / std::abs(own);
      if (!std::isfinite(excess) || (std::abs(excess) > noise && std::abs(excess) < 3 * noise))
        continue;
      const auto vote = excess > noise    ? &Tally::beyond
                        : excess < -noise ? &Tally::short_of
                                          : &Tally::same;
      for (const int64_t rank : holders(pieces, extreme, own, noise)) {
        if (votes_.contains(rank)) ++(votes_.at(rank).*vote);
      }
    }
  }

  // None if it is a bound that every shard reaches, such as a ReLU's 0.
  Ranks holders(const Pieces& pieces, std::optional<Number> TensorInfo::*extreme, double value,
                double noise) const {
    Ranks ranks;
    std::set<size_t> places;
    const Recipe& recipe = pieces.recipe;
    for (size_t at = 0; at < pieces.all.size(); ++at) {
      const std::optional<Number>& own = (*pieces.all[at].tensor).*extreme;
      if (!own || !(std::abs(to_double(*own) * recipe.scale - value) <= noise * std::abs(value)))
        continue;
      const size_t first = at - at % pieces.peers;
      const bool is_of_pass =
          have_peers_met_ || (!recipe.is_at_once && recipe.of_peers.form == Form::kCopy);
      places.insert(is_of_pass ? first : at);
      for (size_t peer = first; peer < first + pieces.peers; ++peer) {
        if (is_of_pass || peer == at) ranks.insert(pieces.all[peer].rank);
      }
    }
    const bool tells_nothing =
        std::ranges::all_of(votes_, [&](const auto& entry) { return ranks.contains(entry.first); });
    return places.size() == 1 && !tells_nothing ? ranks : Ranks{};
  }

  const StepPair& pair_;
  double noise_;
  std::map<int64_t, Tally> votes_;
  bool have_peers_met_ = false;
};

}  // namespace

Suspicion weigh_clues(const StepPair& pair, Port port, const Ranks& suspects, bool is_gathered) {
  if (std::optional<Ranks> ranks = by_direction(pair, port, suspects))
    return {std::move(*ranks), Certainty::kSure};
  const Suspicion voted = Votes(pair, port, suspects, is_gathered).result();
  const std::optional<int64_t> rank =
      voted.ranks.size() > 1 ? by_gain(pair, port, voted.ranks) : std::nullopt;
  return rank ? Suspicion{{*rank}, Certainty::kLikely} : voted;
}

}  // namespace tensorprobe::merge
