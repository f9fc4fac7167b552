#include "tensorprobe/checkpoint/pair_judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/compare/difference_text.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr size_t kMostPermutedAxes = 5;

std::optional<Rounding> certain_one(const std::vector<RoundingFit>& fits) {
  const auto fit = std::ranges::find_if(fits, &RoundingFit::is_certain);
  return fit == fits.end() ? std::nullopt : std::optional(fit->rounding);
}

std::string describe_count(const Deviation& deviation) {
  return fmt::format("{} of {} differ{}", deviation.unequal, counted(deviation.count, "element"),
                     deviation.unequal == 1 ? "s" : "");
}

std::string describe_change(const Deviation& deviation) {
  std::string text = describe_count(deviation);
  if (deviation.norm_ratio == 0) return text + ": the target is all zeros";
  if (std::isinf(deviation.norm_ratio)) return text + ": the golden tensor is all zeros";
  if (deviation.relative_error == 0) return text;
  text += fmt::format(", by {} of the tensor's norm", error_text(deviation.relative_error));
  if (deviation.unequal < 8) return text;
  const double factor = deviation.norm_ratio * deviation.cosine;
  // The share of the error that the best factor explains.
  if (std::abs(factor - 1) > 0.999 * deviation.relative_error) {
    return text + fmt::format(": the target is about {:.6g} times the golden tensor", factor);
  }
  if (std::abs(deviation.norm_ratio - 1) < 1e-12 && deviation.relative_error > 1e-3) {
    text += ". The norms are equal, so the same values may be in another order";
  }
  return text;
}

std::string describe_nonfinite(const Deviation& deviation) {
  const Deviation::Element& worst = *deviation.worst;
  return fmt::format("NaN or Inf in {} where the other side has none, such as {} in the {}",
                     counted(deviation.nonfinite_mismatches, "element"),
                     std::isfinite(worst.target) ? worst.golden : worst.target,
                     std::isfinite(worst.target) ? "golden tensor" : "target");
}

// An order of the target's axes, other than its own, in which it is the golden tensor.
std::optional<std::vector<size_t>> matching_order(const Weight& target, const Weight& golden) {
  std::vector<size_t> axes(target.shape.size());
  if (axes.size() != golden.shape.size() || axes.size() > kMostPermutedAxes) return std::nullopt;
  std::iota(axes.begin(), axes.end(), 0);
  while (std::ranges::next_permutation(axes).found) {
    if (are_alike(permuted(target, axes), golden)) return axes;
  }
  return std::nullopt;
}

bool judge_order(Outcome& outcome, const Weight& target, const Weight& golden) {
  const auto axes = matching_order(target, golden);
  if (!axes) return false;
  const Weight turned = permuted(target, *axes);
  const bool is_plain = std::ranges::is_sorted(axes->begin(), axes->end() - 2) &&
                        axes->back() == axes->size() - 2 && axes->end()[-2] == axes->size() - 1;
  std::string message = is_plain ? "it is the golden tensor transposed"
                                 : "it is the golden tensor once its axes are in the order " +
                                       shape_text(Shape(axes->begin(), axes->end()));
  if (!have_equal_values(turned, golden)) message += ", and rounded";
  if (is_plain && outcome.is_transposed) message = "the mapping transposes it, and should not";
  if (is_plain) outcome.is_transposed = !outcome.is_transposed;
  outcome.conclude(Relation::kTransposed, message);
  return true;
}

// A square weight that was transposed and then trained looks unrelated to the golden one.
std::string describe_if_transposed(const Weight& target, const Weight& golden,
                                   const Deviation& deviation) {
  if (target.shape.size() < 2 || deviation.cosine > 0.5) return "";
  const Weight turned = transposed(target);
  if (turned.shape != golden.shape) return "";
  const Deviation closer = measure(turned, golden);
  if (closer.relative_error >= deviation.relative_error / 4) return "";
  return "; transposed, it is closer: " + describe_change(closer);
}

void judge_values(Outcome& outcome, const Weight& target, const Weight& golden) {
  if (have_equal_values(target, golden)) {
    outcome.deviation = Deviation{.count = element_count(target.shape)};
    if (target.dtype == golden.dtype) return;
    return outcome.conclude(
        Relation::kRounded,
        fmt::format(
            "the values are the same, as {} in the target and as {} in the golden checkpoint",
            traits(target.dtype).name, traits(golden.dtype).name));
  }
  const Deviation& deviation = outcome.deviation.emplace(measure(target, golden));
  const std::vector<RoundingFit> fits = roundings_between(target, golden);
  const std::optional<Rounding> rounding = certain_one(fits);
  if (deviation.nonfinite_mismatches > 0 && rounding) {
    return outcome.conclude(
        Relation::kNanOrInf,
        fmt::format("{} overflowed: {}", counted(deviation.nonfinite_mismatches, "element"),
                    rounding->text()));
  }
  if (rounding) return accept_rounding(outcome, *rounding);
  if (judge_order(outcome, target, golden)) return;
  if (deviation.nonfinite_mismatches > 0) {
    return outcome.conclude(Relation::kNanOrInf, describe_nonfinite(deviation));
  }
  for (const RoundingFit& fit : fits) outcome.possible_roundings.push_back(fit.rounding);
  outcome.conclude(Relation::kChanged,
                   describe_change(deviation) + describe_if_transposed(target, golden, deviation));
}

bool are_alike_in_a_row(const Weight& target, const Weight& golden) {
  if (element_count(target.shape) != element_count(golden.shape)) return false;
  if (const auto moved = reshaped(target, golden.shape)) return are_alike(*moved, golden);
  const auto moved = reshaped(golden, target.shape);
  return moved && are_alike(target, *moved);
}

// The axis along which one is longer, if there is just one.
std::optional<size_t> longer_axis(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return std::nullopt;
  const auto [here, there] = std::ranges::mismatch(a, b);
  if (!std::equal(here + 1, a.end(), there + 1) || std::min(*here, *there) == 0)
    return std::nullopt;
  return static_cast<size_t>(here - a.begin());
}

void judge_shapes(Outcome& outcome, const Weight& target, const Weight& golden) {
  if (judge_order(outcome, target, golden)) return;
  std::string shapes = fmt::format("{} in the target and {} in the golden checkpoint",
                                   shape_text(target.shape), shape_text(golden.shape));
  if (are_alike_in_a_row(target, golden)) {
    return outcome.conclude(Relation::kReshaped, "the same values have the shape " + shapes);
  }
  if (const std::optional<size_t> axis = longer_axis(target.shape, golden.shape)) {
    const int64_t common = std::min(target.shape[*axis], golden.shape[*axis]);
    const Weight& longer = target.shape[*axis] > common ? target : golden;
    const Weight target_part = narrowed(target, *axis, 0, common);
    const Weight golden_part = narrowed(golden, *axis, 0, common);
    if (*axis == 0 && longer.shape[0] - common <= longer.most_padding) {
      judge_values(outcome, target_part, golden_part);
      if (outcome.relation != Relation::kIdentical) return;
      return outcome.conclude(Relation::kPadded, "Megatron has padded the vocabulary: " + shapes);
    }
    if (are_alike(target_part, golden_part)) {
      shapes += fmt::format("; the first {} along axis {} agree", common, *axis);
    }
  } else if (const Weight turned = transposed(target); turned.shape == golden.shape) {
    shapes += "; even transposed, " + describe_change(measure(turned, golden));
  }
  outcome.conclude(Relation::kShape, "the shape is " + shapes);
}

template <typename Judge>
void judge_readable(Outcome& outcome, DamageCheck& check_damage, Judge judge) {
  try {
    for (const Weight* weight : {outcome.target, outcome.golden}) {
      if (!weight->problem.empty()) throw Error(weight->problem);
    }
    judge();
    if (!outcome.deviation || outcome.deviation->unequal == 0) return;
    // A file that has rotted must not pass for a model that has changed.
    check_damage(*outcome.target);
    check_damage(*outcome.golden);
  } catch (const Error& error) {
    outcome.deviation.reset();
    outcome.rounding.reset();
    outcome.possible_roundings.clear();
    outcome.conclude(Relation::kUnreadable, error.what());
  }
}

}  // namespace

void judge_pair(Outcome& outcome, DamageCheck& check_damage) {
  judge_readable(outcome, check_damage, [&] {
    const Weight target = outcome.is_transposed ? transposed(*outcome.target) : *outcome.target;
    const Weight& golden = *outcome.golden;
    if (is_complex(target) != is_complex(golden)) {
      outcome.conclude(Relation::kChanged, "only one of the two is complex");
    } else if (target.shape == golden.shape) {
      judge_values(outcome, target, golden);
    } else {
      judge_shapes(outcome, target, golden);
    }
  });
}

void judge_replicas(Outcome& outcome, DamageCheck& check_damage) {
  judge_readable(outcome, check_damage, [&] {
    const Weight& first = *outcome.target;
    const Weight& second = *outcome.golden;
    if (first.shape != second.shape || first.dtype != second.dtype) {
      outcome.conclude(Relation::kReplicasDiffer, "their shapes or dtypes differ");
    } else if (!have_equal_values(first, second)) {
      outcome.conclude(Relation::kReplicasDiffer,
                       describe_count(outcome.deviation.emplace(measure(first, second))));
    }
  });
}

void accept_rounding(Outcome& outcome, const Rounding& rounding) {
  outcome.rounding = rounding;
  outcome.conclude(Relation::kRounded, rounding.text());
}

bool are_alike(const Weight& target, const Weight& golden) {
  return target.shape == golden.shape && is_complex(target) == is_complex(golden) &&
         (have_equal_values(target, golden) || certain_one(roundings_between(target, golden)));
}

}  // namespace tensorprobe::checkpoint
