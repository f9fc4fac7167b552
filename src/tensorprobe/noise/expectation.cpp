#include "tensorprobe/noise/expectation.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

constexpr double kLeastMargin = 2.9;
constexpr double kMostSlack = 4;
constexpr double kLeastMemory = 0.33;
constexpr double kMostCancellation = 12;
constexpr double kMostAlignedTerms = 128;
// An addend that is noisier than this has cancelled, and says nothing about the run.
constexpr double kMostWorst = 0.03;

double level_of(double distance, const Expectation& expected, const Operand& result) {
  const double size = std::max(result.norm, expected.natural);
  return size > 0 ? std::min(distance / size, 1.0) : 0;
}

}  // namespace

double Operand::count() const { return count_of(*tensor); }

double Operand::rms() const {
  const auto left_out = tensor->nan_count + tensor->inf_count + tensor->masked_count;
  return norm / std::sqrt(std::max(count() - static_cast<double>(left_out), 1.0));
}

double Operand::error() const {
  return std::max(noise.level, norm > 0 ? std::min(noise.distance / norm, 2.0) : 0);
}

double Operand::spread() const { return error() * rms(); }

double Operand::breadth() const {
  const double peak = peak_of(*tensor);
  return peak > 0 ? std::max(1.0, std::pow(norm_of(*tensor) / peak, 2)) : std::max(1.0, count());
}

Operand Operand::as_measured() const {
  Operand measured = *this;
  if (norm > 0) measured.noise.level = std::min(noise.level, 1.3 * noise.distance / norm);
  return measured;
}

void Expectation::add(double distance, double slack) {
  typical = std::hypot(typical, distance);
  generous = std::hypot(generous, distance * slack);
}

void Expectation::inherit(const Operand& input, double size, double slack) {
  add(input.error() * size, input.noise.slack * slack);
}

void Expectation::inherit_through_sums(const Operand& input, double norm, double slack) {
  inherit(input, std::sqrt(natural * std::max(natural, norm)), slack);
  // The error may be as well aligned with the other factor as the values are.
  aligned = std::hypot(aligned, input.error() * norm * input.noise.slack);
  allow(2 * aligned);
}

double Operand::peakedness() const {
  constexpr double kOfGaussian = 4.5;
  return std::max(1.0, std::sqrt(count() / breadth()) / kOfGaussian);
}

void Expectation::allow(double distance) { generous = std::max(generous, distance / kLeastMargin); }

void Expectation::allow_drift(const Operand& factor, double terms, bool meets_one_sign) {
  if (factor.tensor->parameter.empty() || factor.noise.slack == 1) return;
  const double gain = std::sqrt(std::min(terms, (meets_one_sign ? 4 : 1) * kMostAlignedTerms)) *
                      std::min(factor.noise.slack, 2.5) / 2.2;
  generous = std::hypot(generous, gain * factor.error() * natural / kLeastMargin);
}

double margin_of_chance(double breadth) {
  return kLeastMargin * (1 + 1.2 * std::pow(breadth, -0.75));
}

Noise measured_noise(const Expectation& expected, const Operand& result, double distance) {
  const Noise predicted = predicted_noise(expected, result);
  const double seen = level_of(distance, expected, result);
  // The broader a tensor, the more its own error says about each of its elements.
  const double breadth = result.breadth();
  const double memory =
      std::min(1.0, expected.is_guess ? std::pow(3 / breadth, 2) : std::sqrt(3 / breadth));
  // The errors of a few elements may fall into one bucket of a sketch, and cancel.
  const double least =
      expected.is_guess ? 0
                        : std::min(kLeastMemory * expected.typical, kMostCancellation * distance);
  const double level =
      std::max({seen, memory * predicted.level, level_of(least, expected, result)});
  return {std::max(distance, least), level, 1,
          std::max({level, std::min(expected.worst, kMostWorst), expected.worst_part}),
          expected.has_even_rows};
}

Noise predicted_noise(const Expectation& expected, const Operand& result) {
  const double slack = expected.typical > 0 ? expected.generous / expected.typical : 1;
  const double level = std::max(expected.level, level_of(expected.typical, expected, result));
  return {expected.typical, level, std::min(slack, kMostSlack), std::max(level, expected.worst),
          expected.has_even_rows};
}

}  // namespace tensorprobe
