#pragma once

// How much error a correct operator leaves in a result, given the error in its inputs.

#include <optional>

#include "tensorprobe/noise/expectation.h"
#include "tensorprobe/noise/operator_family.h"

namespace tensorprobe {

// For an operator of which nothing is known.
inline constexpr double kUnknownSlack = 2.5;
// A typical rounding below this is that of float32 or better.
inline constexpr double kWideRounding = 1e-5;

// A forward call.
struct Invocation {
  Family family = Family::kUnknown;
  std::string_view subject;
  std::span<const Leaf> leaves;  // For the arguments that are numbers.
  Operands inputs;

  // The number in the first of these slots that has one.
  std::optional<double> number(std::initializer_list<std::string_view> slots) const;

  // The two inputs that a product multiplies, and how many products it sums for each element.
  Operands factors() const;
  double terms_per_element(double result_count) const;

  // How many elements a normalisation takes each spread over.
  double group_size() const;

  double exponent() const;  // Of a power.

  // Under a negative power the smallest elements count most, and are the least accurate.
  double pole_slack(const Operand& result) const;

  // The absolute error of an attention's scores, and the factor on its sums of products.
  double score_spread(double rounding) const;
  double score_scale() const;
};

// `rounding` is the typical relative error of the dtype that it computes in.
Expectation expect_result(const Invocation& call, const Operand& result, double rounding);

// A result that is made of its inputs' elements: all of them, some, or each several times.
Expectation expect_moved(Operands inputs, const Operand& result);

// For the error of one factor, which may lie just where the other has its outliers.
double overlap_slack(const Operand& other);

// For the error of a factor that is multiplied by a weight. Where training has left outliers, the
// weight magnifies some directions far more than others, and the error may lie in those.
double outlier_slack(const Operand& factor, const Operand& other);

// The error of a factor after it is cast to the dtype that the product is computed in.
Operand as_cast(Operand factor, double rounding);

}  // namespace tensorprobe
