#pragma once

// How much a sound kernel may stray. A call is run again in float64, with random errors of these
// sizes put into each ATen operator beneath it; how far its results move is what rounding explains.

#include <span>
#include <string>
#include <vector>

#include "tensorprobe/check/float_format.h"

namespace tensorprobe {

// One ATen operator, as the float64 run met it.
struct OperatorUse {
  std::string name;  // Without its namespace and overload.
  bool is_pointwise = false;
  std::vector<int64_t> input_counts;  // The elements of each floating tensor.
  std::vector<int64_t> output_counts;
  int64_t longest_axis = 1;
  int64_t collisions = 1;  // For an operator that scatters: how often the commonest index occurs.
};

// The bounds of uniform errors.
struct OutputNoise {
  double relative = 0;
  double absolute = 0;
  double of_typical = 0;  // Relative to the output's root mean square.
};

struct OperatorNoise {
  double inputs = 0;          // Relative.
  double of_first_input = 0;  // Added to the output, relative to that input.
  std::vector<OutputNoise> outputs;
};

// What the operators of a call amount to, before any noisy run.
struct NoiseProfile {
  double relative = 0;  // The largest relative error that one of them makes.
  bool has_sums = false;
  bool may_flush = false;  // Below float32's normal range.
};

enum class Behaviour : uint8_t {
  kExact,       // It moves, picks or compares values.
  kSelects,     // The same, and it returns indices, so that ties leave it a choice.
  kArithmetic,  // It is rounded correctly on every device.
  kElementary,
  kCancelling,  // Its usual formula subtracts nearly equal terms.
  kProduct,     // A sum, or a sum of products.
  kScatters,    // It adds into its result, in the result's own dtype.
  kFused,       // Anything else.
};
Behaviour behaviour_of(std::string_view name, bool is_pointwise);

// Where products may be taken in TF32 or HF32.
struct ReducedProducts {
  bool matrices = false;
  bool convolutions = false;
};

class NoiseModel {
 public:
  // `dtypes` are those of the call's tensors. The coarsest holds its intermediate results.
  // MindSpore's CPU kernels have a coarse exp: a short polynomial, which is off by tens of ulps.
  NoiseModel(std::span<const DType> dtypes, ReducedProducts reduced, bool has_coarse_exp = false);

  // Call it for each operator of the plain float64 run, in order.
  void observe(const OperatorUse& use, bool is_forward);
  const NoiseProfile& profile() const { return profile_; }

  OperatorNoise noise_of(const OperatorUse& use, bool is_forward) const;
  // A scalar argument, as a kernel that converts it to the tensors' dtype has it.
  double rounded(double scalar) const;

 private:
  OutputNoise output_noise(const OperatorUse& use, Behaviour behaviour, int64_t count) const;

  FloatFormat storage_ = format_of(DType::kFloat64);
  double working_unit_;  // Of the arithmetic inside a kernel.
  ReducedProducts reduced_;
  bool has_coarse_exp_;
  NoiseProfile profile_;
  int forward_roundings_ = 0;
};

// Zeros and non-finite values stay. Equal values get equal errors, as they do from rounding.
void add_output_noise(std::span<double> values, const OutputNoise& noise, uint64_t seed);
void add_input_noise(std::span<double> values, double relative, uint64_t seed);
// Orders equal values at random. With `reverses`, the order is the opposite one.
void break_ties(std::span<double> values, uint64_t seed, bool reverses);

}  // namespace tensorprobe
