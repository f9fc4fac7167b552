#include "tensorprobe/monitor/detector.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tensorprobe::monitor {
namespace {

// Rounding alone changes a parameter by less than this share.
constexpr double kLeastChange = 1e-7;

// An attention mask is huge by design, and only in batches that have padding.
bool is_mask(Kind kind, const Figures& figures) {
  return kind == Kind::kActivation && figures[Figure::kMin].value_or(0) <= -9000 &&
         figures[Figure::kMax].value_or(INFINITY) <= 100;
}

bool holds_floats(const Form& form) {
  return form.dtype.find("int") == std::string::npos && !form.dtype.ends_with("bool");
}

// "NaN", "Inf", or nothing.
std::string_view non_finite_in(Kind kind, const Figures& figures) {
  const std::optional<double> max = figures[Figure::kMax];
  const std::optional<double> nans = figures[Figure::kNans];
  bool has_nan = nans > 0;
  bool has_inf = figures[Figure::kInfs] > 0;
  figures.for_each([&](Figure figure, double value) {
    if (figure == Figure::kScalar || figure == Figure::kUpdateRatio) return;
    // The mean of both infinities is NaN.
    has_nan |= std::isnan(value) && nans != 0;
    has_inf |= std::isinf(value);
  });
  if (has_nan) return "NaN";
  // Models rule out positions and tokens with -Inf.
  const bool may_mask = kind == Kind::kActivation && max && *max < INFINITY;
  return has_inf && !may_mask ? "Inf" : "";
}

}  // namespace

struct Detector::Sight {
  const Step& step;
  const Rules& rules;
  const Point& point;
  const Series& series;
  State& state;

  int64_t position() const { return &point - step.points.data(); }
};

void Detector::report(const Sight& sight, Rule rule, std::string message, const Spell* since) {
  message = sentence_on(sight.series, message + ".");
  found_.push_back({rule, sight.series, since ? since->first_step : sight.step.number,
                    sight.step.rank, pipeline_stage_,
                    since ? since->micro_step : sight.point.micro_step,
                    since ? since->position : sight.position(), std::move(message)});
}

// True once, in the step in which patience runs out.
bool Detector::lasts(Spell& spell, bool is_amiss, const Sight& sight, int64_t patience) {
  const int64_t step = sight.step.number;
  if (!is_amiss) {
    spell = {};
    return false;
  }
  if (spell.steps == 0) {
    spell = {0, step, step, sight.position(), sight.point.micro_step};
  } else if (std::exchange(spell.last_step, step) == step) {
    return false;
  }
  return ++spell.steps == patience;
}

bool Detector::check_finite(const Sight& sight) {
  const std::string_view what = non_finite_in(sight.series.kind, sight.point.figures);
  const bool was_finite = !std::exchange(sight.state.is_non_finite, !what.empty());
  const bool is_on = sight.rules[Rule::kNonFinite].is_on || sight.rules[Rule::kLimit].is_on;
  if (!what.empty() && was_finite && is_on) {
    const double count =
        sight.point.figures[what == "NaN" ? Figure::kNans : Figure::kInfs].value_or(0);
    report(sight, Rule::kNonFinite,
           count > 1 ? fmt::format("holds {:.0f} values that are {}", count, what)
                     : fmt::format("holds {}", what));
  }
  return what.empty();
}

// A loss scaler finds its scale by overflowing, and skips those steps.
void Detector::check_overflows(const Step& step, const Rules& rules, std::vector<Anomaly> excused) {
  constexpr int64_t kTelling = 4;
  if (!step.is_skipped) {
    // The scale has then changed so much that the earlier sizes mislead.
    if (std::exchange(skipped_steps_, 0) >= kTelling) spikes_.forget_gradients();
    excess_of_skips_ = std::max<int64_t>(excess_of_skips_ - 1, 0);
    return;
  }
  ++skipped_steps_;
  if (excess_of_skips_++ == 0) first_overflows_ = std::move(excused);
  if (excess_of_skips_ != rules[Rule::kNonFinite].patience) return;
  for (Anomaly& anomaly : std::exchange(first_overflows_, {})) {
    anomaly.message += " The loss scaler has skipped most steps since.";
    found_.push_back(std::move(anomaly));
  }
}

bool Detector::check_vanishing(const Sight& sight, double size, double largest) {
  State& state = sight.state;
  const RuleSettings& rule = sight.rules[Rule::kVanishing];
  const bool is_of_weights = sight.series.kind != Kind::kActivationGradient;
  const History& sizes = spikes_.sizes(sight.point.series);
  const bool has_history = sizes.count() >= 4;  // Fewer might all be a spike.
  const double usual = has_history ? sizes.rough_median() : 0;
  const double share = largest > 0 ? size / largest : 0;
  // Converging shrinks all gradients alike, and slowly.
  const bool has_fallen =
      size < rule.threshold * usual ||
      (size < rule.threshold * state.best_size && share < rule.threshold * state.best_share);
  // A vector's gradient may be nothing but rounding by design, as that of a key's bias is.
  const bool is_starved = is_of_weights && catalog_.forms[sight.point.form].shape.size() > 1 &&
                          share < rule.threshold * rule.threshold;
  const bool is_faint = has_fallen || is_starved || (size == 0 && is_of_weights);
  // Behind a gate that begins at zero, a gradient is faint at first, but it grows.
  if (!has_history && size > 3 * state.faint_size) state.faint = {};
  if (state.faint.steps == 0) state.faint_size = size;
  if (lasts(state.faint, is_faint, sight, rule.patience) && rule.is_on) {
    const std::string how =
        size == 0     ? "has been zero"
        : has_history ? fmt::format("has fallen from an RMS of {:.2g} to {:.2g}, and stayed there",
                                    std::max(usual, state.best_size), size)
                      : fmt::format("has been only {:.1g} of the largest gradient", share);
    report(sight, Rule::kVanishing, fmt::format("{} for {} steps", how, rule.patience),
           &state.faint);
  }
  if (sizes.is_settled() && usual > state.best_size && largest > 0) {
    state.best_size = usual;
    state.best_share = std::min(share, usual / largest);
  }
  return is_faint;
}

void Detector::check_sizes(const Sight& sight, double largest) {
  const Kind kind = sight.series.kind;
  const std::optional<double> found = size_of(sight.point, catalog_);
  if (!found || !std::isfinite(*found) || is_mask(kind, sight.point.figures)) return;
  double size = *found;
  if (sight.step.resolution > 0) {
    Point least{.form = sight.point.form};
    least.figures.set(sight.point.figures[Figure::kNorm] ? Figure::kNorm : Figure::kMax,
                      sight.step.resolution);
    const double unit = *size_of(least, catalog_);
    if (is_gradient(kind) && check_vanishing(sight, std::max(size, unit / 2), largest)) return;
    size = std::max(size, kLeastUnits * unit);
  } else if ((is_gradient(kind) && check_vanishing(sight, size, largest)) || size == 0) {
    return;
  }
  spikes_.add(sight.point, static_cast<size_t>(sight.position()), size);
}

// The bias before a normalisation has a gradient of nothing but rounding, and rightly stays as it
// is.
bool Detector::may_rest(const Sight& sight) const {
  constexpr double kNegligible = 1e-4;
  if (catalog_.forms[sight.point.form].shape.size() > 1) return false;
  std::optional<double> own;
  double largest = 0;
  for (const Point& point : sight.step.points) {
    const Series& series = catalog_.series[point.series];
    if (series.kind != Kind::kReduced) continue;
    const std::optional<double> size = size_of(point, catalog_);
    largest = std::max(largest, size.value_or(0));
    if (series.chunk == sight.series.chunk && series.name == sight.series.name) own = size;
  }
  return own ? *own < kNegligible * largest : !sight.state.has_lived;
}

void Detector::check_stall(const Sight& sight) {
  const RuleSettings& rule = sight.rules[Rule::kStalled];
  const bool is_update = sight.series.kind == Kind::kUpdated;
  // A parameter that has neither a gradient nor a change has no ratio.
  const std::optional<double> ratio = sight.point.figures[Figure::kUpdateRatio];
  const bool is_alive = is_update ? ratio && *ratio != 0 : !sight.point.figures.empty();
  sight.state.has_lived |= is_update ? ratio > kLeastChange : is_alive;
  const bool is_idle = !is_alive && (sight.state.has_lived || ratio);
  if (!lasts(sight.state.idle, is_idle, sight, rule.patience) || !rule.is_on) return;
  if (is_update && may_rest(sight)) return;
  const std::string& dtype = catalog_.forms[sight.point.form].dtype;
  const std::string_view why = !is_update || !ratio ? ""
                               : dtype.ends_with("16")
                                   ? ". Its updates may be too small for its 16 bits"
                                   : ". It may have no optimizer, or a learning rate of zero";
  report(sight, Rule::kStalled,
         fmt::format("has {} for {} steps{}", is_update ? "not changed" : "been missing",
                     rule.patience, why),
         &sight.state.idle);
}

void Detector::check_turbulence(const Sight& sight) {
  constexpr double kMemory = 0.99;
  const Figures& figures = sight.point.figures;
  auto& averages = sight.state.averages;
  // A mean near zero changes many times over by chance, so it must move by more than chance.
  const double norm = figures[Figure::kNorm].value_or(0);
  const double per_norm = norm > 0 ? *size_of(sight.point, catalog_) / norm : 0;
  const double chance = averages[0] * per_norm * std::max(4 * per_norm, 0.05);
  bool has_fired = false;
  for (const Figure figure : {Figure::kNorm, Figure::kMean}) {
    const double value = std::abs(figures[figure].value_or(NAN));
    double& average = averages[figure == Figure::kNorm ? 0 : 1];
    if (!std::isfinite(value)) continue;
    if (average < 0 || (average == 0 && figure == Figure::kNorm)) average = value;
    const bool is_asked_for = std::ranges::count(sight.rules.limited, figure) > 0;
    if (!has_fired && is_asked_for &&
        value > (1 + sight.rules[Rule::kTurbulence].threshold) * average &&
        (figure == Figure::kNorm || value - average > chance)) {
      has_fired = true;
      report(sight, Rule::kTurbulence,
             fmt::format("has a {} of {:.3g}, where its running average is {:.3g}", name_of(figure),
                         *figures[figure], average));
    }
    average = kMemory * average + (1 - kMemory) * value;
  }
}

void Detector::check_limit(const Sight& sight) {
  const double limit = sight.rules[Rule::kLimit].threshold;
  for (const Figure figure : sight.rules.limited) {
    const double value = sight.point.figures[figure].value_or(0);
    if (!(std::abs(value) > limit)) continue;
    if (!std::exchange(sight.state.is_over_limit, true)) {
      report(
          sight, Rule::kLimit,
          fmt::format("has a {} of {:.3g}, beyond the limit of {}", name_of(figure), value, limit));
    }
    return;
  }
  sight.state.is_over_limit = false;
}

void Detector::report_spikes(const Step& step, const Rules& rules) {
  for (auto& [position, predicate] : spikes_.end(step)) {
    const Point& point = step.points[position];
    if (!rules[Rule::kSpike].is_on) return;
    report({step, rules, point, catalog_.series[point.series], states_[point.series]}, Rule::kSpike,
           std::move(predicate));
  }
}

std::vector<Anomaly> Detector::judge(const Step& step, const Rules& rules) {
  states_.resize(catalog_.series.size());
  if (!step.is_skipped) check_overflows(step, rules, {});
  spikes_.begin(step, rules[Rule::kSpike].threshold);
  std::array<double, kKindCount> largest{};
  for (const Point& point : step.points) {
    const Kind kind = catalog_.series[point.series].kind;
    const double size = is_gradient(kind) ? size_of(point, catalog_).value_or(0) : 0;
    double& known = largest[static_cast<size_t>(kind)];
    if (std::isfinite(size)) known = std::max(known, size);
  }
  std::vector<Anomaly> excused;
  for (const Point& point : step.points) {
    const Sight sight{step, rules, point, catalog_.series[point.series], states_[point.series]};
    const Kind kind = sight.series.kind;
    const Stage stage = traits(kind).stage;
    if (step.is_skipped && stage >= Stage::kBackward) {
      std::swap(found_, excused);
      sight.state.is_non_finite = false;
      check_finite(sight);
      sight.state.is_non_finite = false;
      std::swap(found_, excused);
      continue;
    }
    // Adam's ratio is 0/0 where there has never been a gradient.
    if (kind == Kind::kAdamRatio || !check_finite(sight)) continue;
    if (kind == Kind::kReduced || kind == Kind::kUpdated) check_stall(sight);
    if (kind == Kind::kAdamUpdate || !holds_floats(catalog_.forms[point.form])) continue;
    // Calls of one collective carry unrelated tensors, so their sum has no usual size.
    if (kind != Kind::kCommunication) check_sizes(sight, largest[static_cast<size_t>(kind)]);
    if (rules[Rule::kTurbulence].is_on) check_turbulence(sight);
    if (rules[Rule::kLimit].is_on && rules[Rule::kLimit].threshold > 0) check_limit(sight);
  }
  report_spikes(step, rules);
  if (step.is_skipped) check_overflows(step, rules, std::move(excused));
  std::ranges::sort(found_, precedes);
  return std::exchange(found_, {});
}

}  // namespace tensorprobe::monitor
