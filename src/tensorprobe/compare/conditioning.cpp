// Most rules find the size that a result would have if nothing in it cancelled. Errors do not
// cancel with the values, so they are in proportion to that size and not to the result's own.

#include "tensorprobe/compare/conditioning.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/measurement.h"

namespace tensorprobe {
namespace {

using enum Family;

constexpr double kUnknownGain = 2;
// Rows that are small, or nearly constant, weigh as much as the others once they are normalised.
constexpr double kNormalizationGain = 2;
// A phase that noise has moved further than this is lost, and that is a fault of precision.
constexpr double kMostPhaseError = 0.02;

double gain_for(double natural_norm, const TensorInfo& result) {
  const double norm = norm_of(result);
  if (!(natural_norm > 0)) return 1;
  return std::max(1.0, natural_norm / std::max(norm, natural_norm * 1e-30));
}

double largest_noise(Operands operands) {
  double noise = 0;
  for (const Operand& operand : operands) noise = std::max(noise, operand.noise);
  return noise;
}

// The noise that a bias or a scale brings: little if it is small beside the result.
double side_noise(Operands operands, const TensorInfo& result) {
  double noise = 0;
  for (const Operand& operand : operands) {
    const double rms = rms_of(*operand.tensor);
    if (rms > 0) noise = std::max(noise, operand.noise * rms / std::max(rms, rms_of(result)));
  }
  return noise;
}

// Each input's absolute error passes straight into the result.
Expectation expect_sum(Operands inputs, const TensorInfo& result) {
  double natural = 0;
  double error = 0;
  for (const Operand& input : inputs) {
    const double norm = rms_of(*input.tensor) * std::sqrt(count_of(result));
    natural = std::max(natural, norm);
    // A small part of a tensor may hold all of its error.
    error = std::max({error, input.noise * norm, input.distance / 2});
  }
  if (natural == 0) return {largest_noise(inputs), 1};
  return {error / natural, gain_for(natural, result)};
}

Expectation expect_reduction(Family family, Operands inputs, const TensorInfo& result) {
  const TensorInfo& input = *inputs[0].tensor;
  const double terms = family == kMean ? count_of(input) / count_of(result) : 1;
  return {largest_noise(inputs), gain_for(norm_of(input) / terms, result)};
}

double terms_per_element(const TensorInfo& a, const TensorInfo& b, const TensorInfo& result) {
  // This is exact for one matrix product, and too large for a batch of them or a convolution.
  double terms = std::sqrt(count_of(a) * count_of(b) / count_of(result));
  const bool is_convolution = b.shape.size() > 2 && result.shape.size() == b.shape.size() &&
                              result.shape[1] == b.shape[0] && a.shape[0] != b.shape[0];
  if (is_convolution) return count_of(b) / static_cast<double>(std::max<int64_t>(b.shape[0], 1));
  if (!a.shape.empty() && std::ranges::count(b.shape, a.shape.back()) > 0) {
    terms = std::min(terms, static_cast<double>(a.shape.back()));
  }
  return terms;
}

Expectation expect_product(Family family, Operands inputs, const TensorInfo& result) {
  if (inputs.size() < 2) return {largest_noise(inputs), 1};
  const bool is_bias_first = family == kAddProduct && inputs.size() > 2;
  const Operands factors = inputs.subspan(is_bias_first ? 1 : 0, 2);
  const Operands biases = is_bias_first ? inputs.first(1) : inputs.subspan(2);
  const TensorInfo& a = *factors[0].tensor;
  const TensorInfo& b = *factors[1].tensor;
  const double terms = family == kProduct ? 1 : terms_per_element(a, b, result);
  const double natural = rms_of(a) * rms_of(b) * std::sqrt(terms * count_of(result));
  return {std::max(largest_noise(factors), side_noise(biases, result)), gain_for(natural, result)};
}

// The typical size of what is exponentiated, by which relative errors grow.
double exponent_size(Family family, Operands inputs) {
  if (inputs.empty()) return 1;
  const TensorInfo& first = *inputs[0].tensor;
  if (family != kAttention) return std::max(1.0, rms_of(first));
  return std::max(1.0, rms_of(first) * rms_of(*inputs[std::min<size_t>(1, inputs.size() - 1)].tensor));
}

Expectation expect_from_inputs(Family family, Operands inputs, const TensorInfo& result) {
  const double noise = largest_noise(inputs);
  const TensorInfo& first = *inputs[0].tensor;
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
      return {noise, std::sqrt(gain_for(rms_of(first) * std::sqrt(count_of(result)), result))};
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
double flip_error(double noise, double peak, const TensorInfo& result) {
  const double norm = norm_of(result);
  return std::max(std::sqrt(noise), norm > peak ? peak / norm / 2 : 0.5);
}

// For an operator that scales with each input, the slope is about the ratio of the two sizes.
double natural_gradient(const ForwardCall& forward, const TensorInfo& incoming,
                        const TensorInfo* input) {
  const double norm = norm_of(incoming);
  if (input == nullptr || forward.result == nullptr) return norm;
  const bool is_bias = forward.inputs.size() > 2 && input->shape.size() == 1;
  if (is_bias || rms_of(*input) == 0) return norm;
  return norm * rms_of(*forward.result) / rms_of(*input);
}

}  // namespace

Expectation expect_result(Family family, Operands inputs, const TensorInfo& result, double rounding) {
  if (inputs.empty() || count_of(result) == 0) return {rounding, 1};
  Expectation expected = expect_from_inputs(family, inputs, result);
  expected.noise = std::max(expected.noise, rounding);
  if (expected.noise == 0) return expected;
  if (family == kPeriodic) {
    expected.gain = std::clamp(kMostPhaseError / expected.noise, 1.0, expected.gain);
  }
  const auto differs = [](const Operand& input) { return input.distance > 0; };
  if (family == kStep && std::ranges::any_of(inputs, differs)) {
    expected.gain = flip_error(expected.noise, peak_of(result), result) / expected.noise;
  }
  return expected;
}

Expectation expect_gradient(Family family, const ForwardCall& forward, Operands incoming,
                            const TensorInfo* input, const TensorInfo& gradient, double rounding) {
  if (incoming.empty() || count_of(gradient) == 0) return {rounding, 1};
  const TensorInfo& first = *incoming[0].tensor;
  const double own_noise = std::max(largest_noise(incoming), rounding);
  // The gradients of linear operators do not depend on the forward values.
  if (family == kMove || family == kSum) {
    double natural = 0;
    for (const Operand& part : incoming) natural = std::hypot(natural, norm_of(*part.tensor));
    return {own_noise, gain_for(natural, gradient)};
  }
  if (family == kReduction || family == kMean || family == kRandom) return {own_noise, 1};

  const double forward_noise =
      forward.result == nullptr || forward.inputs.empty()
          ? largest_noise(forward.inputs)
          : std::max(forward.result_noise,
                     expect_from_inputs(family, forward.inputs, *forward.result).noise);
  const double noise = std::max(own_noise, forward_noise);
  const double cancellation = gain_for(natural_gradient(forward, first, input), gradient);
  switch (family) {
    case kProduct:
    case kContraction:
    case kAddProduct:
      return {noise, cancellation};
    case kNormalization:
      return {noise, kNormalizationGain * cancellation};
    case kKinked:
      if (!forward.inputs_differ || noise == 0) return {noise, 1};
      return {noise, std::max(1.0, flip_error(forward_noise, peak_of(first), gradient) / noise)};
    case kAttention:
      return {noise, kUnknownGain * std::max(exponent_size(family, forward.inputs), cancellation)};
    case kExponential: {
      // Softmax's gradient is a difference of two terms of the size of result times incoming.
      const bool is_elementwise = forward.result != nullptr && count_of(first) == count_of(gradient);
      const double natural = is_elementwise ? norm_of(first) * std::min(1.0, rms_of(*forward.result)) : 0;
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
