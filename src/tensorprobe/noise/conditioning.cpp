// Most rules find the size that a result would have if nothing in it cancelled. Errors do not
// cancel with the values, so they are in proportion to that size and not to the result's own.

#include "tensorprobe/noise/conditioning.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

using enum Family;

constexpr double kUnknownGain = 2;
// Rows that are small, or nearly constant, weigh as much as the others once they are normalised.
constexpr double kNormalizationGain = 2;
// A phase that noise has moved further than this is lost, and that is a fault of precision.
constexpr double kMostPhaseError = 0.02;

double gain_for(double natural_norm, const Operand& result) {
  const double norm = result.norm;
  if (!(natural_norm > 0)) return 1;
  return std::max(1.0, natural_norm / std::max(norm, natural_norm * 1e-30));
}

double largest_noise(Operands operands) {
  double noise = 0;
  for (const Operand& operand : operands) noise = std::max(noise, operand.noise);
  return noise;
}

// The noise that a bias or a scale brings: little if it is small beside the result.
double side_noise(Operands operands, const Operand& result) {
  double noise = 0;
  for (const Operand& operand : operands) {
    const double rms = operand.rms();
    if (rms > 0) noise = std::max(noise, operand.noise * rms / std::max(rms, result.rms()));
  }
  return noise;
}

// Each input's absolute error passes straight into the result.
Expectation expect_sum(Operands inputs, const Operand& result) {
  double natural = 0;
  double error = 0;
  for (const Operand& input : inputs) {
    const double norm = input.rms() * std::sqrt(result.count());
    natural = std::max(natural, norm);
    // A small part of a tensor may hold all of its error.
    error = std::max({error, input.noise * norm, input.distance / 2});
  }
  if (natural == 0) return {largest_noise(inputs), 1};
  return {error / natural, gain_for(natural, result)};
}

Expectation expect_reduction(Family family, Operands inputs, const Operand& result) {
  const Operand& input = inputs[0];
  const double terms = family == kMean ? input.count() / result.count() : 1;
  return {largest_noise(inputs), gain_for(input.norm / terms, result)};
}

double terms_per_element(const Operand& a, const Operand& b, const Operand& result) {
  const Shape& left = a.tensor->shape;
  const Shape& right = b.tensor->shape;
  const Shape& out = result.tensor->shape;
  const bool is_convolution = right.size() > 2 && out.size() == right.size() && !left.empty() &&
                              out[1] == right[0] && left[0] != right[0];
  if (is_convolution) return b.count() / static_cast<double>(right[0]);
  // This is exact for one matrix product, and too large for a batch of them.
  const double terms = std::sqrt(a.count() * b.count() / result.count());
  const bool shares_last_axis = !left.empty() && std::ranges::count(right, left.back()) > 0;
  return shares_last_axis ? std::min(terms, static_cast<double>(left.back())) : terms;
}

Expectation expect_product(Family family, Operands inputs, const Operand& result) {
  if (inputs.size() < 2) return {largest_noise(inputs), 1};
  const bool is_bias_first = family == kAddProduct && inputs.size() > 2;
  const Operands factors = inputs.subspan(is_bias_first ? 1 : 0, 2);
  const Operands biases = is_bias_first ? inputs.first(1) : inputs.subspan(2);
  const Operand& a = factors[0];
  const Operand& b = factors[1];
  const double terms = family == kProduct ? 1 : terms_per_element(a, b, result);
  const double natural = a.rms() * b.rms() * std::sqrt(terms * result.count());
  return {std::max(largest_noise(factors), side_noise(biases, result)), gain_for(natural, result)};
}

// The typical size of what is exponentiated, by which relative errors grow.
double exponent_size(Family family, Operands inputs) {
  if (inputs.empty()) return 1;
  const Operand& first = inputs[0];
  if (family != kAttention) return std::max(1.0, first.rms());
  return std::max(1.0, first.rms() * inputs[std::min<size_t>(1, inputs.size() - 1)].rms());
}

Expectation expect_from_inputs(Family family, Operands inputs, const Operand& result) {
  const double noise = largest_noise(inputs);
  const Operand& first = inputs[0];
  switch (family) {
    case kMove:
    case kSum:
      return expect_sum(inputs, result);
    case kReduction:
    case kMean:
      return expect_reduction(family, inputs, result);
    case kProduct:
    case kContraction:
    case kAddProduct:
      return expect_product(family, inputs, result);
    case kActivation:
    case kKinked:
      // Where the result is small the slope mostly is too, so the worst case is far off.
      return {noise, std::sqrt(gain_for(first.rms() * std::sqrt(result.count()), result))};
    case kNormalization:
      return {std::max(inputs[0].noise, side_noise(inputs.subspan(1), result)), kNormalizationGain};
    case kExponential:
    case kPeriodic:
      return {noise, exponent_size(family, inputs)};
    case kAttention:
      return {noise, kUnknownGain * exponent_size(family, inputs)};
    case kRandom:
      return {noise, 1};
    default:
      return {noise, kUnknownGain};
  }
}

// Noise of relative size e carries about a share e of the elements across a threshold, and each of
// those changes by its whole value. One element may cross however small e is.
double flip_error(double noise, double peak, const Operand& result) {
  const double norm = result.norm;
  return std::max(std::sqrt(noise), norm > peak ? peak / norm / 2 : 0.5);
}

// For an operator that scales with each input, the slope is about the ratio of the two sizes.
double natural_gradient(const ForwardCall& forward, const Operand& incoming) {
  if (!forward.input || !forward.result) return incoming.norm;
  const bool is_bias = forward.inputs.size() > 2 && forward.input->tensor->shape.size() == 1;
  if (is_bias || forward.input->norm == 0) return incoming.norm;
  return incoming.norm * forward.result->rms() / forward.input->rms();
}

}  // namespace

double Operand::count() const { return count_of(*tensor); }
double Operand::rms() const { return norm / std::sqrt(std::max(count(), 1.0)); }

Expectation expect_result(Family family, Operands inputs, const Operand& result, double rounding) {
  if (inputs.empty() || result.count() == 0) return {rounding, 1};
  Expectation expected = expect_from_inputs(family, inputs, result);
  expected.noise = std::max(expected.noise, rounding);
  if (expected.noise == 0) return expected;
  if (family == kPeriodic) {
    expected.gain = std::clamp(kMostPhaseError / expected.noise, 1.0, expected.gain);
  }
  const auto differs = [](const Operand& input) { return input.distance > 0; };
  if (family == kStep && std::ranges::any_of(inputs, differs)) {
    expected.gain = flip_error(expected.noise, peak_of(*result.tensor), result) / expected.noise;
  }
  return expected;
}

Expectation expect_gradient(Family family, const ForwardCall& forward, Operands incoming,
                            const Operand& gradient, double rounding) {
  if (incoming.empty() || gradient.count() == 0) return {rounding, 1};
  const Operand& first = incoming[0];
  const double own_noise = std::max(largest_noise(incoming), rounding);
  // The gradients of linear operators do not depend on the forward values.
  if (family == kMove || family == kSum) {
    double natural = 0;
    for (const Operand& part : incoming) natural = std::hypot(natural, part.norm);
    return {own_noise, gain_for(natural, gradient)};
  }
  if (family == kReduction || family == kMean || family == kRandom) return {own_noise, 1};

  const double forward_noise =
      !forward.result || forward.inputs.empty() || forward.result->count() == 0
          ? largest_noise(forward.inputs)
          : std::max(forward.result->noise,
                     expect_from_inputs(family, forward.inputs, *forward.result).noise);
  const double noise = std::max(own_noise, forward_noise);
  const double cancellation = gain_for(natural_gradient(forward, first), gradient);
  switch (family) {
    case kProduct:
    case kContraction:
    case kAddProduct:
      return {noise, cancellation};
    case kNormalization:
      return {noise, kNormalizationGain * cancellation};
    case kKinked:
      if (!forward.inputs_differ || noise == 0) return {noise, 1};
      return {noise,
              std::max(1.0, flip_error(forward_noise, peak_of(*first.tensor), gradient) / noise)};
    case kAttention:
      return {noise, kUnknownGain * std::max(exponent_size(family, forward.inputs), cancellation)};
    case kExponential: {
      // Softmax's gradient is a difference of two terms of the size of result times incoming.
      const bool is_elementwise = forward.result && first.count() == gradient.count();
      const double natural = is_elementwise ? first.norm * std::min(1.0, forward.result->rms()) : 0;
      return {noise, kUnknownGain * std::max(exponent_size(family, forward.inputs),
                                             gain_for(natural, gradient))};
    }
    case kActivation:
    case kPeriodic:
      return {noise, kUnknownGain * exponent_size(family, forward.inputs)};
    default:
      return {noise, kUnknownGain};
  }
}

}  // namespace tensorprobe
