#include "tensorprobe/compare/merge/folding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

// Figures of the data that add up over passes.
struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;
  double rounding = 1e-6;

  double gap(const Moments& other) const {
    const double size = std::max(squares, other.squares);
    if (count != other.count || size == 0) return count == other.count ? 0 : 1;
    return std::max(std::abs(squares - other.squares) / size,
                    std::abs(sum - other.sum) / std::sqrt(size * count));
  }
  bool fits(const Moments& other) const { return gap(other) <= std::max(rounding, other.rounding); }
};

// Of the first argument: a stage may not be given the others.
Moments moments_of(const Grid& grid, const std::vector<Pass>& passes) {
  Moments moments;
  for (const Pass pass : passes) {
    const std::vector<const TensorInfo*> data = grid.at(0, pass.replica, 0).data(pass.microbatch);
    if (data.empty() || !data[0]->mean) continue;
    moments.count += count_of(*data[0]);
    moments.sum += to_double(*data[0]->mean) * count_of(*data[0]);
    moments.squares += std::pow(norm_of(*data[0]), 2);
    moments.rounding = std::max(moments.rounding, rounding_of(*data[0]));
  }
  return moments;
}

// A batch may be dealt out to the replicas first, or cut into microbatches first.
Folding in_groups(const Grid& grid, size_t groups, bool is_by_replica) {
  Folding folding(groups);
  const size_t microbatches = grid.microbatches();
  for (size_t at = 0; at < grid.passes(); ++at) {
    folding[at / (grid.passes() / groups)].push_back(
        is_by_replica ? Pass{at / microbatches, at % microbatches}
                      : Pass{at % grid.replicas, at / grid.replicas});
  }
  return folding;
}

// Puts the golden run's groups into the order of the target's. Returns how many have their data.
size_t match(const Grid& target, const Grid& golden, std::array<Folding, 2>& foldings) {
  std::vector<Moments> goldens;
  for (const std::vector<Pass>& group : foldings[1]) goldens.push_back(moments_of(golden, group));
  std::vector<bool> is_taken(goldens.size());
  size_t matched = 0;
  for (size_t group = 0; group < goldens.size(); ++group) {
    const Moments own = moments_of(target, foldings[0][group]);
    size_t best = group;
    for (size_t other = 0; other < goldens.size(); ++other) {
      if (!is_taken[other] && own.gap(goldens[other]) < own.gap(goldens[best])) best = other;
    }
    if (!own.fits(goldens[best])) continue;
    std::swap(goldens[group], goldens[best]);
    std::swap(foldings[1][group], foldings[1][best]);
    is_taken[group] = true;
    ++matched;
  }
  return matched;
}

}  // namespace

std::array<Folding, 2> fold(const Grid& target, const Grid& golden) {
  const size_t groups = std::gcd(target.passes(), golden.passes());
  std::array<Folding, 2> best;
  size_t most = 0;
  for (const unsigned ways : {0U, 1U, 2U, 3U}) {
    std::array<Folding, 2> tried{in_groups(target, groups, (ways & 1U) != 0),
                                 in_groups(golden, groups, (ways & 2U) != 0)};
    const size_t matched = match(target, golden, tried);
    if (ways > 0 && matched <= most) continue;
    best = std::move(tried);
    most = matched;
  }
  // A sampler may deal out single samples. Then only the whole batch is the same.
  std::array<Folding, 2> whole{in_groups(target, 1, true), in_groups(golden, 1, true)};
  const bool has_one_batch = moments_of(target, whole[0][0]).fits(moments_of(golden, whole[1][0]));
  if (has_one_batch) return most < groups ? whole : best;
  // The passes may be no parts of a batch, but tokens, of which one run has generated more.
  std::array<Folding, 2> plain{fold(target), fold(golden)};
  const bool start_alike = moments_of(target, plain[0][0]).fits(moments_of(golden, plain[1][0]));
  return most == 0 && start_alike ? plain : best;
}

Folding fold(const Grid& grid) { return in_groups(grid, grid.microbatches(), false); }

}  // namespace tensorprobe::merge
