#pragma once

#include <memory>

#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// The evidence that a measurement rests on, weakest first.
enum class Method : uint8_t { kNothing, kChecksums, kStatistics, kSketch, kTensors };
std::string_view method_name(Method method);

// A difference that no distance expresses.
enum class Mismatch : uint8_t { kNo, kShape, kMask, kNonFinite };

// How far a tensor is from its counterpart. Values that a sketch leaves out are left out here too.
struct Measurement {
  Method method = Method::kNothing;
  Mismatch mismatch = Mismatch::kNo;
  double distance = 0;                           // L2. From statistics alone it is a lower bound.
  double size = 0;                               // The larger of the two norms.
  int64_t changed = 0;                           // At least this many elements differ.
  bool is_identical = false;                     // Proved, by checksums or whole tensors.
  bool differs = false;                          // In any way, however slightly.
  std::shared_ptr<const Difference> difference;  // With Method::kTensors.

  bool is_known() const { return method != Method::kNothing || mismatch != Mismatch::kNo; }

  // distance / size. A mismatch counts as 1, or as infinity if it is of NaN or Inf.
  double error() const;
};

// `difference` is that of the whole tensors, or null.
Measurement measure(const TensorInfo& target, const TensorInfo& golden,
                    std::shared_ptr<const Difference> difference, bool trusts_checksums = true);

// Whether both have checksums, and of one kind.
bool have_like_checksums(const TensorInfo& target, const TensorInfo& golden);

// Figures of one tensor, without the values that its sketch leaves out. 0 where unknown.
double norm_of(const TensorInfo& tensor);
double rms_of(const TensorInfo& tensor);
double deviation_of(const TensorInfo& tensor);  // From the mean.
double peak_of(const TensorInfo& tensor);
double count_of(const TensorInfo& tensor);

// The relative error that storing or computing a result in this dtype explains. 0 for integers.
double rounding_of(const TensorInfo& tensor);
double float16_rounding(double rms);

// The same as a root mean square, and not as the worst case. `rms` is that of the values.
double typical_rounding(DType dtype, double rms);
double typical_rounding(const TensorInfo& tensor);

}  // namespace tensorprobe
