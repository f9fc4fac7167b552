#include "tensorprobe/monitor/shards.h"

#include <cmath>

namespace tensorprobe::monitor {
namespace {

// The shards of one series. A tensor may be split over several groups of ranks, one within another.
class Shards {
 public:
  explicit Shards(const std::map<int64_t, Letter>& letters) : letters_(letters) {}

  std::map<int64_t, const Holding*> by_rank;

  // Of all that is split over the rank's groups from `depth` on.
  std::optional<Part> whole(int64_t rank, size_t depth) {
    if (!letters_.contains(rank)) return std::nullopt;
    const auto held = by_rank.find(rank);
    if (held == by_rank.end()) return Part{};
    const Holding& holding = *held->second;
    if (depth >= holding.splits.size()) {
      Part own = holding.part;
      if (!std::isfinite(own.figures[Figure::kNorm].value_or(0))) own.non_finite = {rank};
      return own;
    }
    const Ranks& group = letters_.at(rank).groups.at(holding.splits[depth]);
    const auto [known, is_new] = wholes_.try_emplace({depth, group.at(0)});
    if (is_new) known->second = merged(group, depth + 1);
    return known->second;
  }

 private:
  std::optional<Part> merged(const Ranks& group, size_t depth) {
    Point total;
    int64_t count = 0;
    Ranks non_finite;
    for (const int64_t rank : group) {
      const std::optional<Part> part = whole(rank, depth);
      if (!part) return std::nullopt;
      merge(total, count, {.figures = part->figures, .histogram = part->histogram}, part->count);
      non_finite.insert(non_finite.end(), part->non_finite.begin(), part->non_finite.end());
      count += part->figures.empty() ? 0 : part->count;
    }
    return Part{0, count, total.figures, std::move(total.histogram), std::move(non_finite)};
  }

  const std::map<int64_t, Letter>& letters_;
  std::map<std::pair<size_t, int64_t>, std::optional<Part>> wholes_;
};

}  // namespace

void merge_shards(const std::map<int64_t, Letter>& letters, std::map<int64_t, Reply>& replies) {
  std::map<std::pair<Series, int32_t>, Shards> tensors;
  for (const auto& [rank, letter] : letters) {
    for (const Holding& holding : letter.holdings) {
      if (holding.splits.empty()) continue;
      tensors.try_emplace({holding.series, holding.micro_step}, letters)
          .first->second.by_rank[rank] = &holding;
    }
  }
  for (auto& [key, shards] : tensors) {
    for (const auto& [rank, holding] : shards.by_rank) {
      std::optional<Part> whole = letters.at(rank).writes ? shards.whole(rank, 0) : std::nullopt;
      if (!whole) continue;
      whole->position = holding->part.position;
      replies[rank].wholes.push_back(std::move(*whole));
    }
  }
}

}  // namespace tensorprobe::monitor
