// Most rules find the size that a result would have if nothing in it cancelled. Errors do not
// cancel with the values, so they are in proportion to that size and not to the result's own.

#include "tensorprobe/noise/conditioning.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

using enum Family;

// A phase that noise has moved further than this is lost, and that is a fault of precision.
constexpr double kMostPhaseError = 0.025;

// The norm of a result whose elements all have this size.
double filled(const Operand& result, double rms) { return rms * std::sqrt(result.count()); }

// A bias or a scale brings little if it is small beside the result.
void add_side_input(Expectation& expected, const Operand& input, const Operand& result,
                    double slack = 1) {
  expected.inherit(input, std::min(result.norm, filled(result, input.rms())), slack);
}

void inherit_level(Expectation& expected, const Operand& input, const Operand& result) {
  // An addend that is small beside a sum's outliers may still make up its ordinary elements.
  const double share = result.norm > 0 ? result.peakedness() * input.rms() / result.rms() : 1;
  expected.level = std::max(expected.level, input.noise.level * std::min(share, 1.0));
}

Expectation expect_sum(const Invocation& call, const Operand& result) {
  Expectation expected;
  const double alpha = std::max(1.0, std::abs(call.number({"kwargs.alpha"}).value_or(1)));
  for (const Operand& input : call.inputs) {
    const double copies = std::sqrt(std::max(1.0, result.count() / input.count()));
    expected.natural = std::max(expected.natural, input.norm * copies);
    expected.add(input.noise.distance * copies * alpha, input.noise.slack);
    inherit_level(expected, input, result);
  }
  return expected;
}

Expectation expect_reduction(const Invocation& call, const Operand& result) {
  const Operand& input = call.inputs[0];
  const double terms = std::max(1.0, input.count() / result.count());
  Expectation expected{.natural = input.norm / (call.family == kMean ? terms : 1)};
  expected.inherit(input, expected.natural);
  // The errors of the terms may all have the sign of their values.
  expected.inherit(input, result.norm / 2);
  const bool is_running_sum = terms == 1 && call.family == kReduction;
  if (is_running_sum) expected.allow(input.noise.distance * std::sqrt(input.count()) / 4);
  return expected;
}

Expectation expect_product(const Invocation& call, const Operand& result, double rounding) {
  Expectation expected;
  const Operands factors = call.factors();
  const double terms = factors.size() == 2 ? call.terms_per_element(result.count()) : 1;
  if (factors.size() == 2) {
    const double alpha = std::abs(call.number({"kwargs.alpha"}).value_or(1));
    expected.natural =
        filled(result, alpha * factors[0].rms() * factors[1].rms() * std::sqrt(terms));
  }
  const double size = std::max(expected.natural, result.norm);
  for (const Operand& input : call.inputs) {
    if (&input < factors.data() || &input > &factors.back()) {
      expected.inherit(input, filled(result, input.rms()));
    } else if (call.family == kProduct || expected.natural == 0) {
      expected.inherit(
          input, size,
          factors.size() == 2 ? overlap_slack(factors[&input == factors.data() ? 1 : 0]) : 1);
    } else {
      const Operand& other = factors[&input == factors.data() ? 1 : 0];
      expected.inherit_through_sums(as_cast(input, rounding), result.norm,
                                    outlier_slack(input, other));
    }
  }
  if (call.family != kProduct) {
    const bool has_one_sign = std::ranges::any_of(factors, [](const Operand& factor) {
      return factor.tensor->min && to_double(*factor.tensor->min) >= 0;
    });
    for (const Operand& factor : factors) expected.allow_drift(factor, terms, has_one_sign);
  }
  return expected;
}

Expectation expect_quotient(const Invocation& call, const Operand& result) {
  Expectation expected;
  const Operand& dividend = call.inputs[0];
  expected.inherit(dividend, result.norm, call.inputs.size() > 1 ? 1.5 : 1);
  if (call.inputs.size() > 1 && dividend.norm > 0) {
    // The smallest divisors make the largest results, and are the least accurate.
    const Operand& divisor = call.inputs[1];
    const double gain = divisor.rms() * result.rms() / dividend.rms();
    expected.inherit(divisor, result.norm * std::max(1.0, gain), 1.5);
  }
  return expected;
}

Expectation expect_activation(const Invocation& call, const Operand& result) {
  Expectation expected;
  const Operand& input = call.inputs[0];
  const double full = filled(result, input.rms());
  // Where the result is small the slope mostly is too, so the worst case is far off.
  double slope = full > 0 ? std::min(1.0, std::sqrt(result.norm / full)) : 1;
  if (call.family == kSoftStep) slope = std::min(1.0, result.rms());
  expected.natural = full * slope;
  // A maximum picks the large elements, and their errors.
  const bool picks = result.count() < input.count();
  expected.inherit(input, picks ? std::max(expected.natural, result.norm) : expected.natural);
  for (const Operand& other : call.inputs.subspan(1)) {
    expected.inherit(other, filled(result, other.rms()));
  }
  return expected;
}

Expectation expect_normalization(const Invocation& call, const Operand& result) {
  Expectation expected;
  const Operand& input = call.inputs[0];
  if (result.count() < input.count()) {  // A spread, a running statistic, or a loss.
    for (const Operand& part : call.inputs) {
      const double scale = std::max({1.0, part.rms(), std::sqrt(result.rms())});
      expected.inherit(part, std::max(filled(result, part.rms() * scale), result.norm));
    }
    return expected;
  }
  const double deviation = deviation_of(*input.tensor);
  const double gain = deviation > 0 ? rms_of(*input.tensor) / deviation : 1;
  // Rows that are small, or nearly constant, weigh as much as the others once they are normalised.
  const bool is_by_channel = plain_name(call.subject) != "layernorm";
  expected.inherit(input, result.norm * gain,
                   (is_by_channel ? 1.5 : 1.2) * (1 + 2 / call.group_size()));
  for (const Operand& other : call.inputs.subspan(1)) add_side_input(expected, other, result);
  return expected;
}

Expectation expect_log_likelihood(const Invocation& call, const Operand& result) {
  Expectation expected;
  const bool is_sum = std::ranges::any_of(call.leaves, [](const Leaf& leaf) {
    return leaf.argument != nullptr && (*leaf.argument)["value"].text() == "sum";
  });
  for (const Operand& input : call.inputs) {
    expected.inherit(input, filled(result, input.rms()));
    if (is_sum || &input != call.inputs.data()) expected.inherit(input, result.norm);
  }
  return expected;
}

Expectation expect_attention(const Invocation& call, const Operand& result, double rounding) {
  const Operand& values = call.inputs[2];
  const Shape& shape = values.tensor->shape;
  const auto keys = static_cast<double>(shape.size() > 1 ? shape[shape.size() - 2] : 1);
  Expectation expected{.natural = filled(result, values.rms() / std::sqrt(keys))};
  const double size = std::max(expected.natural, result.norm);
  expected.inherit(as_cast(values, rounding), size);
  const double slack = std::max(call.inputs[0].noise.slack, call.inputs[1].noise.slack);
  expected.add(std::min(call.score_spread(rounding), 1.0) * size, slack);
  expected.add(rounding * size);
  return expected;
}

Expectation expect_unknown(const Invocation& call, const Operand& result) {
  Expectation expected;
  for (const Operand& input : call.inputs) {
    if (!input.tensor->parameter.empty() && input.tensor->shape.size() <= 1) {
      add_side_input(expected, input, result, kUnknownSlack);
    } else {
      expected.inherit(input, result.norm, kUnknownSlack);
    }
  }
  return expected;
}

Expectation expect_inherited(const Invocation& call, const Operand& result, double rounding) {
  const Operand& first = call.inputs[0];
  Expectation expected;
  switch (call.family) {
    case kMove:
      return expect_moved(call.inputs, result);
    case kSum:
      return expect_sum(call, result);
    case kReduction:
    case kMean:
      return expect_reduction(call, result);
    case kProduct:
    case kContraction:
    case kAddProduct:
      return expect_product(call, result, rounding);
    case kQuotient:
      return expect_quotient(call, result);
    case kPower: {
      if (call.inputs.size() > 1) break;
      expected.inherit(first, std::abs(call.exponent()) * result.norm, call.pole_slack(result));
      return expected;
    }
    case kLogarithm:
      expected.inherit(first, filled(result, 1), kUnknownSlack);
      return expected;
    case kActivation:
    case kSoftStep:
    case kKinked:
      return expect_activation(call, result);
    case kNormalization:
      return expect_normalization(call, result);
    case kExponential:
      expected.inherit(first, std::min(first.rms(), 1 / first.error()) * result.norm);
      return expected;
    case kLogLikelihood:
      return expect_log_likelihood(call, result);
    case kAttention:
      if (call.inputs.size() < 3) break;
      return expect_attention(call, result, rounding);
    case kPeriodic:
      expected.add(filled(result, std::min(first.spread(), kMostPhaseError)));
      for (const Operand& other : call.inputs.subspan(1)) expected.inherit(other, result.norm);
      return expected;
    case kStep:
      // Noise of relative size e carries about a share e of the elements across a threshold.
      expected.add(std::sqrt(first.error()) * result.norm);
      if (first.noise.distance > 0) expected.allow(2 * peak_of(*result.tensor));
      return expected;
    case kRandom:
      expected.inherit(first, result.norm);
      expected.level = first.noise.level;
      return expected;
    default:
      break;
  }
  return expect_unknown(call, result);
}

// A row that was all zero stays so, and lowers the result's size.
bool makes_even_rows(const Invocation& call, const Operand& result) {
  if (call.family != kNormalization || plain_name(call.subject) != "layernorm") return false;
  double full = call.inputs.size() > 1 ? 0 : 1;
  for (const Operand& affine : call.inputs.subspan(1)) full = std::hypot(full, affine.rms());
  return result.rms() > 0.995 * full;
}

// The most noise that a row of the result may have.
double worst_row(const Invocation& call) {
  double floor = 0;
  for (const Operand& input : call.inputs) {
    if (call.family == kSum && input.noise.has_even_rows) floor = std::max(floor, input.rms());
  }
  double worst = 0;
  for (const Operand& input : call.inputs) {
    const double share = floor > 0 ? std::clamp(2 * input.rms() / floor, 0.1, 1.0) : 1;
    if (input.tensor->parameter.empty()) worst = std::max(worst, share * input.noise.worst);
  }
  return worst;
}

// A learnt token that began at zero is all drift. Each activation that is added to it dilutes that.
double worst_part(const Invocation& call, double worst) {
  constexpr double kDilution = 0.7;
  if (call.family == kMove || call.family == kRandom) return worst;
  if (call.family != kSum) return 0;
  const auto is_activation = [](const Operand& input) { return input.tensor->parameter.empty(); };
  if (std::ranges::count_if(call.inputs, is_activation) == 1) return worst;
  double inherited = 0;
  for (const Operand& input : call.inputs) {
    if (input.noise.worst > input.noise.level) inherited = std::max(inherited, input.noise.worst);
  }
  return std::min(worst, kDilution * inherited);
}

// Dividing each row by its own size makes a row that is all one noisy addend count like any other.
void carry_worst(const Invocation& call, const Operand& result, Expectation& expected) {
  if (call.inputs.empty() || multiplies_matrices(call.family)) return;
  const double worst = worst_row(call);
  expected.worst_part = worst_part(call, worst);
  expected.has_even_rows =
      call.family == kRandom ? call.inputs[0].noise.has_even_rows : makes_even_rows(call, result);
  const bool scales_rows = call.family == kProduct && call.inputs.size() == 2 &&
                           call.inputs[0].count() != call.inputs[1].count() &&
                           std::ranges::all_of(call.inputs, [](const Operand& input) {
                             return input.noise.distance > 0 && input.tensor->parameter.empty();
                           });
  const bool divides = call.family == kNormalization || call.family == kQuotient ||
                       call.family == kUnknown || call.family == kLogarithm ||
                       (call.family == kPower && call.exponent() < 0);
  double most = worst * result.norm;
  // Here the rows' sizes are on record, and no error is magnified more than the smallest row's.
  if (scales_rows) {
    const bool is_first_scale = call.inputs[0].count() < call.inputs[1].count();
    const Operand& rows = call.inputs[is_first_scale ? 1 : 0];
    most = std::min(
        most, 2 * rows.error() * rows.norm * peak_of(*call.inputs[is_first_scale ? 0 : 1].tensor));
  } else if (divides && call.family == kPower && peak_of(*result.tensor) > 0 &&
             !plain_name(call.subject).ends_with("div")) {
    const double slope = std::pow(peak_of(*result.tensor), 1 - 1 / call.exponent());
    most = std::min(
        most, 2 * call.inputs[0].error() * call.inputs[0].norm * slope * std::abs(call.exponent()));
  }
  if (divides || scales_rows) expected.allow(most);
  if (call.family != kNormalization && call.family != kUnknown) expected.worst = worst;
}

}  // namespace

std::optional<double> Invocation::number(std::initializer_list<std::string_view> slots) const {
  for (const Leaf& leaf : leaves) {
    if (leaf.argument == nullptr || std::ranges::count(slots, common_slot(leaf.slot)) == 0)
      continue;
    if (const Number* value = (*leaf.argument)["value"].number()) return to_double(*value);
  }
  return std::nullopt;
}

Operands Invocation::factors() const {
  const Operands rest = inputs.subspan(family == kAddProduct && inputs.size() > 2 ? 1 : 0);
  return rest.first(std::min<size_t>(2, rest.size()));
}

double Invocation::terms_per_element(double result_count) const {
  if (family == kProduct) return 1;
  const Operand& a = factors()[0];
  const Operand& b = factors()[1];
  const Shape& left = a.tensor->shape;
  const Shape& right = b.tensor->shape;
  if (right.size() > 2 && plain_name(subject).starts_with("conv")) {
    return b.count() / static_cast<double>(std::max<int64_t>(right[0], 1));
  }
  // This is exact for one matrix product, and too large for a batch of them.
  const double terms = std::sqrt(a.count() * b.count() / result_count);
  const bool shares_last_axis = !left.empty() && std::ranges::count(right, left.back()) > 0;
  return shares_last_axis ? std::min(terms, static_cast<double>(left.back())) : terms;
}

double Invocation::group_size() const {
  const Shape& shape = inputs[0].tensor->shape;
  if (shape.size() < 2) return inputs[0].count();
  const std::string name = plain_name(subject);
  if (name == "batchnorm") return inputs[0].count() / static_cast<double>(shape[1]);
  const double sample = inputs[0].count() / static_cast<double>(shape[0]);
  if (name == "instancenorm") return sample / static_cast<double>(shape[1]);
  if (name == "groupnorm")
    return sample / std::max(1.0, number({"input.1", "kwargs.num_groups"}).value_or(1));
  return static_cast<double>(shape.back());
}

double Invocation::exponent() const {
  const std::string name = plain_name(subject);
  if (name.ends_with("pow")) return number({"input.1", "kwargs.exponent"}).value_or(3);
  if (name.ends_with("sqrt")) return name == "sqrt" ? 0.5 : -0.5;
  return name == "square" ? 2 : -1;
}

double Invocation::pole_slack(const Operand& result) const {
  if (exponent() >= 0) return 1;
  if (plain_name(subject).ends_with("div")) return 1.5;  // Its numerator is not known here.
  // In a sum of squares, an element's error goes with the root of its size.
  const double smallest = std::pow(peak_of(*result.tensor), 1 / exponent());
  return smallest > 0
             ? std::max(1.0, 1.5 * std::sqrt(inputs[0].rms() / smallest / result.breadth()))
             : 1;
}

double overlap_slack(const Operand& other) { return std::pow(other.peakedness(), 0.6); }

double outlier_slack(const Operand& factor, const Operand& other) {
  const bool meets_weight = !other.tensor->parameter.empty();
  return meets_weight ? std::pow(std::max(factor.peakedness(), other.peakedness()), 0.15) : 1;
}

double Invocation::score_scale() const {
  const Shape& shape = inputs[0].tensor->shape;
  const double root = std::sqrt(shape.empty() ? 1 : static_cast<double>(shape.back()));
  return number({"kwargs.scale"}).value_or(1 / root) * root;
}

double Invocation::score_spread(double rounding) const {
  const double error =
      std::hypot(as_cast(inputs[0], rounding).error(), as_cast(inputs[1], rounding).error());
  return std::hypot(error * inputs[0].rms() * inputs[1].rms() * score_scale(),
                    inputs.size() > 3 ? as_cast(inputs[3], rounding).spread() : 0);
}

Operand as_cast(Operand factor, double rounding) {
  if (typical_rounding(*factor.tensor) < rounding / 2) {
    // The slack belongs to the error that was there before.
    const double before = factor.error();
    factor.noise.level = std::hypot(before, rounding);
    factor.noise.slack = std::hypot(before * factor.noise.slack, rounding) / factor.noise.level;
  }
  return factor;
}

Expectation expect_moved(Operands inputs, const Operand& result) {
  Expectation all;
  double count = 0;
  double norm = 0;
  for (const Operand& input : inputs) {
    all.add(input.noise.distance);
    count += input.count();
    norm = std::hypot(norm, input.norm);
    inherit_level(all, input, result);
  }
  if (count == 0 || norm == 0) return all;
  Expectation expected{.natural = norm * std::sqrt(result.count() / count), .level = all.level};
  expected.add(all.typical * std::max(expected.natural, result.norm) / norm);
  // A small part of a tensor may hold all of its error.
  // A table's few rows that training has changed may also be looked up many times.
  const Shape& shape = result.tensor->shape;
  const bool is_lookup = !inputs[0].tensor->parameter.empty() && shape.size() > 1;
  const double rows = is_lookup ? result.count() / static_cast<double>(shape.back()) : 0;
  expected.allow(std::max(2.5, std::min(std::sqrt(rows), 16.0)) * all.typical *
                 std::max(1.0, result.norm / norm));
  for (const Operand& input : inputs) expected.allow(input.noise.slack * expected.typical);
  return expected;
}

Expectation expect_result(const Invocation& call, const Operand& result, double rounding) {
  Expectation expected;
  if (result.count() == 0) return expected;
  if (!call.inputs.empty()) expected = expect_inherited(call, result, rounding);
  carry_worst(call, result, expected);
  const bool is_opaque = call.family == kUnknown || call.family == kCollective;
  expected.add(rounding * result.norm, is_opaque ? kUnknownSlack : 1);
  // A wide dtype also rounds the partial sums, which do not cancel.
  if (rounding < kWideRounding) expected.add(rounding * expected.natural);
  return expected;
}

}  // namespace tensorprobe
