#pragma once

// The terms in which noise is followed from tensor to tensor. A distance is absolute, in L2.

#include <span>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// How far two sound runs are apart in one tensor.
struct Noise {
  double distance = 0;
  // The relative error of an ordinary element. It may be more than the distance shows: that of a
  // scalar can be small by luck, and a few huge values can hide the error of all the others.
  double level = 0;
  // How many times further this error may move a result than independent rounding errors would.
  double slack = 1;
  // The level of the noisiest addend. In some rows the others may be zero.
  double worst = 0;
  bool has_even_rows = false;  // They have been normalised, and none is near zero.
};

// A floating-point input or result.
struct Operand {
  const TensorInfo* tensor;
  double norm;  // The larger of the two runs', so that a fault cannot pass for cancellation.
  Noise noise;

  double count() const;
  double rms() const;     // Of the values that are no mask.
  double error() const;   // Relative.
  double spread() const;  // The absolute error of one element.

  // How many elements of the largest size would make up the norm. The errors of few elements do
  // not average out.
  double breadth() const;

  // How many times further out its largest value is than that of a Gaussian. At least 1.
  double peakedness() const;

  // With little more error than was measured. A linear operator passes on no more than that.
  Operand as_measured() const;
};
using Operands = std::span<const Operand>;

// The distance that a correct operator leaves in a result, as a sum of independent parts.
struct Expectation {
  double typical = 0;
  double generous = 0;  // With the slack of each part.
  double natural = 0;   // The norm that the result would have if nothing in it cancelled.
  double level = 0;     // The least that it inherits.
  double worst = 0;
  double worst_part = 0;  // The level of rows that are known to have no other addend.
  bool has_even_rows = false;
  double aligned = 0;     // If errors added up as the values do.
  bool is_guess = false;  // It rests on the noise elsewhere in the run.

  void add(double distance, double slack = 1);

  // The part of an input's relative error, in a result of this size.
  void inherit(const Operand& input, double size, double slack = 1);

  // The same for a factor of a matrix product, whose result has this norm. Independent errors add
  // up to the natural size, even where the values add up to more.
  void inherit_through_sums(const Operand& input, double norm, double slack = 1);

  // For a distance that is not likely, but that noise could cause.
  void allow(double distance);

  // What training has changed in a weight is made of the very activations and gradients that the
  // weight meets, so the errors of a sum's terms may all have one sign, most of all if the
  // activations do. For other factors it does nothing.
  void allow_drift(const Operand& factor, double terms, bool meets_one_sign = false);
};

// How many times its expected value a distance may be by chance. A sketch's estimate is itself
// uncertain by an eighth.
double margin_of_chance(double breadth);

// The noise of a result that has passed, or that could not be measured.
Noise measured_noise(const Expectation& expected, const Operand& result, double distance);
Noise predicted_noise(const Expectation& expected, const Operand& result);

}  // namespace tensorprobe
