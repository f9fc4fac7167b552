#include "tensorprobe/trend/parting.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/counted.h"

namespace tensorprobe::trend {
namespace {

// Runs that were equal for so long have shown that they have no noise.
constexpr int64_t kTellingSteps = 2;
constexpr double kJump = 30;
constexpr double kLarge = 0.05;

std::string share_text(double share) {
  if (share < 1e-4) return fmt::format("{:.1e}", share);
  return fmt::format("{:.{}g}%", share * 100, share < 0.1 ? 2 : 3);
}

std::string describe(const Gap& gap, const Catalog& catalog) {
  std::string text = sentence_on(catalog.series[gap.target->series], "");
  if (!gap.figure) {
    return fmt::format("{}is missing in the {} run only.", text,
                       gap.target->figures.empty() ? "target" : "golden");
  }
  const int digits = static_cast<int>(std::clamp(3 - std::log10(gap.size), 4.0, 17.0));
  text += fmt::format("differs{}: its {} is {:.{}g} in the target and {:.{}g} in the golden run.",
                      std::isfinite(gap.size) ? " by " + share_text(gap.size) : "",
                      name_of(*gap.figure), *gap.target->figures[*gap.figure], digits,
                      *gap.golden->figures[*gap.figure], digits);
  const Shape& own = catalog.forms[gap.target->form].shape;
  const Shape& other = catalog.forms[gap.golden->form].shape;
  if (own != other && !own.empty() && !other.empty())
    text += fmt::format(" Its shapes are {} and {}.", shape_text(own), shape_text(other));
  return text;
}

}  // namespace

// What rounding explains within one step, in the coarsest dtype that has been seen.
double PartingSearch::noise() {
  for (; known_forms_ < catalog_.forms.size(); ++known_forms_) {
    if (const std::optional<DType> dtype = parse_dtype(catalog_.forms[known_forms_].dtype))
      rounding_unit_ = std::max(rounding_unit_, traits(*dtype).rounding_unit);
  }
  return std::clamp(16 * rounding_unit_, 1e-4, 0.1);
}

Anomaly PartingSearch::first_beyond(double limit, std::span<const RankGaps> ranks) const {
  std::optional<Anomaly> first;
  const Gap* blamed = nullptr;
  for (const auto& [step, pipeline_stage, gaps] : ranks) {
    for (const Gap& gap : gaps.pairs) {
      if (gap.significance <= limit) continue;
      Anomaly place{{},
                    catalog_.series[gap.target->series],
                    step->number,
                    step->rank,
                    pipeline_stage,
                    gap.target->micro_step,
                    gap.target - step->points.data()};
      if (first && !precedes(place, *first)) continue;
      first = std::move(place);
      blamed = &gap;
    }
  }
  if (blamed != nullptr) first->message = describe(*blamed, catalog_);
  return *first;
}

void PartingSearch::add(std::span<const RankGaps> ranks) {
  double size = 0;
  bool is_plain = false;
  bool has_pairs = false;
  for (const RankGaps& rank : ranks) {
    for (const Gap& gap : rank.gaps.pairs) {
      size = std::max(size, gap.significance);
      is_plain |= gap.size > 0 && gap.is_plain;
      has_pairs = true;
    }
  }
  if (parting_ || !has_pairs) return;
  const double before = std::exchange(largest_, std::max(largest_, size));
  const bool is_first_step = steps_++ == 0;
  if (largest_ == 0) ++equal_steps_;
  if (size == 0) return;
  if (!first_difference_) first_difference_ = first_beyond(0, ranks);
  const double least = tolerance_.value_or(noise());
  if (equal_steps_ >= kTellingSteps && (size > least || (is_plain && !tolerance_))) {
    parting_ = first_difference_;
    parting_->message +=
        fmt::format(" The runs were equal in the {} before.", counted(equal_steps_, "step"));
    return;
  }
  // Noise now and then flips a choice, such as a ReLU's.
  const double jump = std::max(kJump * before, before > 0 && !tolerance_ ? 10 * least : least);
  const double large = tolerance_.value_or(std::max(kLarge, 2 * least));
  if (size > jump) {
    parting_ = first_beyond(std::max(kJump * before, least), ranks);
    if (is_first_step) parting_->message += " That is the first step that both runs have.";
    if (before > 0)
      parting_->message +=
          fmt::format(" Until then, the runs agreed to about {}.", share_text(before));
  } else if (size > large) {
    parting_ = first_beyond(large, ranks);
    parting_->message += fmt::format(
        " The difference has grown by degrees since step {}, as that of rounding also does.",
        first_difference_->step);
  }
}

std::string PartingSearch::agreement() const {
  if (!first_difference_) return "All figures that both runs have are equal.";
  return fmt::format("The runs agree to about {}. They first differ in step {}, in {}.",
                     share_text(largest_), first_difference_->step,
                     subject_of(first_difference_->series));
}

}  // namespace tensorprobe::trend
