#include "tensorprobe/trend/gaps.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe::trend {
namespace {

// The rest are estimates from a random start, or quotients that noise can turn upside down.
bool is_comparable(Kind kind) {
  return kind != Kind::kWeightRank && kind != Kind::kDirection && kind != Kind::kSigns &&
         kind != Kind::kAdamUpdate && kind != Kind::kAdamRatio;
}

bool is_vector(const Point& point, const Catalog& catalog) {
  const Series& series = catalog.series[point.series];
  const Shape& shape = catalog.forms[point.form].shape;
  if (traits(series.kind).stage == Stage::kForward || series.kind == Kind::kActivationGradient)
    return false;
  return shape.empty() ? series.name.ends_with("bias") : shape.size() == 1;
}

// The median size of each kind's tensors that are not vectors.
std::array<double, kKindCount> usual_sizes(const Step& step, const Catalog& catalog) {
  std::array<std::vector<double>, kKindCount> sizes;
  for (const Point& point : step.points) {
    const double size = size_of(point, catalog).value_or(NAN);
    if (std::isfinite(size) && !is_vector(point, catalog))
      sizes[static_cast<size_t>(catalog.series[point.series].kind)].push_back(size);
  }
  std::array<double, kKindCount> usual{};
  for (size_t kind = 0; kind < kKindCount; ++kind) {
    if (sizes[kind].empty()) continue;
    const auto middle = sizes[kind].begin() + std::ssize(sizes[kind]) / 2;
    std::ranges::nth_element(sizes[kind], middle);
    usual[kind] = *middle;
  }
  return usual;
}

double finite_size(std::optional<double> value) {
  return value && std::isfinite(*value) ? std::abs(*value) : 0;
}

// What a difference in the figure is measured against. Nothing for one that is not compared.
std::optional<double> scale_of(Figure figure, const Point& point, const Catalog& catalog,
                               double least_size) {
  const double own = finite_size(point.figures[figure]);
  const double size = finite_size(size_of(point, catalog));
  const double largest =
      std::max(finite_size(point.figures[Figure::kMax]), finite_size(point.figures[Figure::kMin]));
  switch (figure) {
    case Figure::kNorm: {
      Point unit{.form = point.form};
      unit.figures.set(Figure::kNorm, 1);
      return std::max(own, least_size / *size_of(unit, catalog));
    }
    case Figure::kMax:
    case Figure::kMin:
      return std::max(largest, least_size);
    case Figure::kMean:
      // Without a shape, the size is a norm, which is too large.
      return std::max({own, least_size, largest > 0 ? std::min(size, largest) : size});
    case Figure::kUpdateRatio:
      return is_vector(point, catalog) ? std::nullopt : std::optional(own);
    case Figure::kEntropy:
    case Figure::kSoftmaxMax:
    case Figure::kRouterSimilarity:
    case Figure::kExpertEntropy:
      return std::max(own, 1.0);
    default:
      return std::nullopt;
  }
}

std::optional<Gap> gap_between(const Point& target, const Point& golden, const Catalog& catalog,
                               double least_size, double resolution) {
  Gap gap{&target, &golden};
  if (target.figures.empty() || golden.figures.empty()) {
    gap.size = target.figures.empty() == golden.figures.empty() ? 0 : INFINITY;
    return gap;
  }
  bool has_common = false;
  target.figures.for_each([&](Figure figure, double a) {
    const std::optional<double> b = golden.figures[figure];
    const auto scale = b ? scale_of(figure, target, catalog, least_size) : std::nullopt;
    has_common |= scale.has_value();
    if (!scale || (!std::isfinite(a) && !std::isfinite(*b))) return;
    const double apart = std::isfinite(a - *b) ? std::abs(a - *b) : INFINITY;
    if (apart <= 1.5 * resolution) return;
    const double both = std::max(*scale, scale_of(figure, golden, catalog, least_size).value_or(0));
    const double size = (apart - resolution) / both;
    if (size > gap.size) gap = {&target, &golden, size, figure, apart > 10 * resolution};
  });
  return has_common ? std::optional(gap) : std::nullopt;
}

}  // namespace

Gaps gaps_between(const Step& target, const Step& golden, const Catalog& catalog) {
  const auto key_of = [](const Point* point) {
    return std::pair(point->series, point->micro_step);
  };
  const auto counts = [&](const Point& point) {
    return is_comparable(catalog.series[point.series].kind);
  };
  std::vector<const Point*> others;
  for (const Point& point : golden.points) {
    if (counts(point)) others.push_back(&point);
  }
  std::ranges::stable_sort(others, {}, key_of);
  std::vector<bool> is_taken(others.size());
  const std::array<double, kKindCount> usual = usual_sizes(golden, catalog);
  const double resolution = std::max(target.resolution, golden.resolution);
  Gaps gaps;
  for (const Point& point : target.points) {
    if (!counts(point)) continue;
    auto at = static_cast<size_t>(std::ranges::lower_bound(others, key_of(&point), {}, key_of) -
                                  others.begin());
    while (at < others.size() && is_taken[at]) ++at;
    std::optional<Gap> gap;
    if (at < others.size() && key_of(others[at]) == key_of(&point)) {
      is_taken[at] = true;
      // A vector may be nothing but rounding by design, as the gradient of a key's bias is.
      const Kind kind = catalog.series[point.series].kind;
      const double least_size = is_vector(point, catalog) ? usual[static_cast<size_t>(kind)] : 0;
      gap = gap_between(point, *others[at], catalog, least_size, resolution);
      const bool is_loose =
          is_vector(point, catalog) && (kind == Kind::kParameter || kind == Kind::kUpdated);
      if (gap) gap->significance = gap->size * (is_loose ? 1e-3 : 1);
    }
    gap ? gaps.pairs.push_back(*gap) : static_cast<void>(++gaps.target_only);
  }
  gaps.golden_only = std::ssize(others) - std::ssize(gaps.pairs);
  return gaps;
}

}  // namespace tensorprobe::trend
