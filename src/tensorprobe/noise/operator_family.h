#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorprobe {

// How an operator passes on the errors of its inputs. These are facts of mathematics about the
// framework's operators; no name of a model's layer belongs here.
enum class Family : uint8_t {
  kUnknown,
  kMove,           // Copies, selects or rearranges values.
  kSum,            // Adds whole tensors.
  kReduction,      // Adds along axes.
  kMean,           // Averages along axes or over windows.
  kProduct,        // Multiplies element by element.
  kQuotient,       // Divides element by element.
  kPower,          // Raises to a constant power: square, rsqrt.
  kLogarithm,      // Turns a relative error into an absolute one.
  kContraction,    // Sums products: x, weight, then any bias.
  kAddProduct,     // The same, with the bias first.
  kActivation,     // Smooth, with a slope of about 1 at most.
  kSoftStep,       // The same, with a slope below its own value: sigmoid, softplus.
  kKinked,         // Continuous, but its gradient jumps: ReLU, max.
  kStep,           // Jumps itself: round, sign.
  kNormalization,  // Divides by a spread, perhaps after taking out a mean.
  kExponential,    // Turns an absolute error into a relative one: exp, softmax.
  kLogLikelihood,  // The logarithm of a softmax, or a loss that is made of it.
  kAttention,
  kPeriodic,
  kRandom,
  kUninitialized,
  kCollective,
};

// `subject` is a record's: "Functional.layer_norm", "Tensor.__iadd__", or a class, "LayerNorm".
Family family_of(std::string_view subject);

// Its last part in lower case, without underscores or a dimension: "Conv2d" and "conv1d" are
// "conv".
std::string plain_name(std::string_view subject);

// Whether it sums products, which autocast and TF32 do in a dtype of their own.
constexpr bool multiplies_matrices(Family family) {
  return family == Family::kContraction || family == Family::kAddProduct ||
         family == Family::kAttention;
}

}  // namespace tensorprobe
