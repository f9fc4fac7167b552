#include "tensorprobe/monitor/spikes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tensorprobe::monitor {
namespace {

// A total that grows more slowly than this each step, as under a loss scaler, is not exploding.
constexpr double kFading = 1.01;

Nature nature_of(Kind kind, const History& sizes) {
  const Stage stage = traits(kind).stage;
  // A bias grows from nothing, as a moment does.
  const bool is_young = (stage == Stage::kState || stage == Stage::kUpdate) && !sizes.is_settled();
  if (kind == Kind::kFirstMoment || kind == Kind::kSecondMoment || is_young) return Nature::kMoment;
  return is_gradient(kind) ? Nature::kGradient : Nature::kValue;
}

}  // namespace

void Spikes::begin(const Step& step, double threshold) {
  threshold_ = threshold;
  states_.resize(catalog_.series.size());
  double usual = 0;
  double present = 0;
  for (const Point& point : step.points) {
    const Kind kind = catalog_.series[point.series].kind;
    if (kind != Kind::kActivation && kind != Kind::kActivationGradient) continue;
    const double count = count_in(catalog_.forms[point.form]);
    double& known = states_[point.series].usual_count;
    usual += known == 0 ? count : known;
    present += count;
    known = known == 0 ? count : 0.9 * known + 0.1 * count;
  }
  shrinkage_ = usual > present ? usual / present : 1;
}

void Spikes::forget_gradients() {
  totals_ = {};
  for (size_t at = 0; at < states_.size(); ++at) {
    if (is_gradient(catalog_.series[at].kind)) states_[at] = {};
  }
}

double Spikes::typical_size(Kind kind) const {
  std::vector<double> sizes;
  for (size_t at = 0; at < states_.size(); ++at) {
    if (catalog_.series[at].kind == kind && states_[at].sizes.count() > 0)
      sizes.push_back(states_[at].sizes.rough_median());
  }
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, middle);
  return sizes.empty() ? 0 : *middle;
}

void Spikes::add(const Point& point, size_t position, double size) {
  State& state = states_[point.series];
  const Kind kind = catalog_.series[point.series].kind;
  // A mean over fewer samples gives each a larger share, and is noisier.
  if (is_gradient(kind))
    size /= kind == Kind::kActivationGradient ? shrinkage_ : std::sqrt(shrinkage_);
  if (kind == Kind::kSecondMoment) size = std::sqrt(size);
  const Nature nature = nature_of(kind, state.sizes);
  const Leap leap = leap_of(size, state.sizes, nature, threshold_);
  if (!std::exchange(state.is_high, leap != Leap::kNone) && state.is_high) {
    // A gradient that is still small among its kind does no harm, however far it has come.
    is_shaken_ =
        is_shaken_ || (leap == Leap::kAlarming &&
                       (nature == Nature::kValue || size > threshold_ * typical_size(kind)));
    const double median = state.sizes.quantile(0.5);
    leaps_.push_back(
        {position,
         fmt::format("is {:.3g} times its usual size: {:.3g}, where the median of the last {} was "
                     "{:.3g}",
                     size / median, size, state.sizes.count(), median)});
  }
  remember(size, leap, state.sizes);
}

std::optional<Spikes::Spike> Spikes::judge_total(const Step& step, Kind kind, Total& total) {
  double squares = 0;
  std::pair<double, size_t> largest;
  for (size_t at = 0; at < step.points.size(); ++at) {
    if (catalog_.series[step.points[at].series].kind != kind) continue;
    const double norm = step.points[at].figures[Figure::kNorm].value_or(0);
    squares += norm * norm;
    largest = std::max(largest, {norm, at});
  }
  if (step.is_skipped || squares == 0 || !std::isfinite(squares)) return std::nullopt;
  const double size = std::max(std::sqrt(squares / shrinkage_), kLeastUnits * step.resolution);
  const Leap leap = leap_of(size, total.sizes, Nature::kTotal, threshold_);
  const double median = total.sizes.rough_median();
  if (total.sizes.is_settled())
    total.floor = total.floor == 0 ? median : std::min(total.floor * kFading, median);
  const double usual = total.floor > 0 ? total.floor : median;
  const bool has_exploded = total.floor > 0 && size > kExplosion * threshold_ * total.floor;
  const bool was_high = total.is_high;
  total.is_high =
      leap == Leap::kAlarming || has_exploded || (was_high && size > threshold_ * usual);
  remember(size, leap, total.sizes);
  is_shaken_ |= leap == Leap::kAlarming;
  if (was_high || !total.is_high) return std::nullopt;
  return Spike{
      largest.second,
      fmt::format("is the largest of gradients whose total norm has grown from {:.3g} to {:.3g}",
                  usual, size)};
}

std::vector<Spikes::Spike> Spikes::end(const Step& step) {
  const std::optional<Spike> local = judge_total(step, Kind::kUnreduced, totals_[0]);
  const std::optional<Spike> reduced = judge_total(step, Kind::kReduced, totals_[1]);
  const std::optional<Spike>& of_total = local ? local : reduced;
  std::vector<Spike> leaps = std::exchange(leaps_, {});
  if (leaps.empty() && of_total) leaps.push_back(*of_total);
  if (std::exchange(is_shaken_, false) || of_total) return leaps;
  // A leap that was not reported may still grow into one that is.
  for (const Spike& leap : leaps) states_[step.points[leap.position].series].is_high = false;
  return {};
}

}  // namespace tensorprobe::monitor
