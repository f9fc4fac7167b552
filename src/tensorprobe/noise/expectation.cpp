#include "tensorprobe/noise/expectation.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

constexpr double kLeastMargin = 2.9;
constexpr double kMostSlack = 4;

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

double margin_of_chance(double breadth) {
  return kLeastMargin * (1 + 1.2 * std::pow(breadth, -0.75));
}

Noise measured_noise(const Expectation& expected, const Operand& result, double distance) {
  // The broader a tensor, the more its own error says about each of its elements.
  const double memory = std::clamp(std::sqrt(3 / result.breadth()), 0.3, 1.0);
  return {distance, std::max(level_of(distance, expected, result),
                             memory * predicted_noise(expected, result).level)};
}

Noise predicted_noise(const Expectation& expected, const Operand& result) {
  const double slack = expected.typical > 0 ? expected.generous / expected.typical : 1;
  return {expected.typical, std::max(expected.level, level_of(expected.typical, expected, result)),
          std::min(slack, kMostSlack)};
}

}  // namespace tensorprobe
