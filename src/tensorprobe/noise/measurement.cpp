#include "tensorprobe/noise/measurement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

// Programs also mask with numbers such as -1e4 and -1e9, which a sketch keeps.
constexpr double kLeastMask = -9e3;

// Narrow dtypes are computed in float32 and rounded once. Wide ones round at every operation.
constexpr double kWideRoundings = 16;
constexpr double kFloat32Statistics = 2e-6;

// Below 6e-5, float16 has fewer digits. Losing most of them is a fault, and no longer noise.
double float16_underflow(double rms) {
  constexpr double kMostUnderflow = 0.05;
  return rms > 0 ? std::min(0x1p-26 / rms, kMostUnderflow) : 0;
}

double value_or_zero(const std::optional<Number>& statistic) {
  const double value = statistic ? to_double(*statistic) : 0;
  return std::isfinite(value) ? value : 0;
}

bool has_nan(const TensorInfo& tensor) {
  return tensor.nan_count > 0 || (tensor.max && std::isnan(to_double(*tensor.max)));
}

bool has_inf(const TensorInfo& tensor) {
  return tensor.inf_count > 0 || (tensor.max && std::isinf(to_double(*tensor.max))) ||
         (tensor.min && std::isinf(to_double(*tensor.min)));
}

// Else it is an xor: hexadecimal with "0x", or a number.
bool is_crc(std::string_view checksum) {
  return checksum.size() == 8 &&
         checksum.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool has_mask(const TensorInfo& tensor) {
  return tensor.min && to_double(*tensor.min) < kLeastMask;
}

// The two sides have left-out values in different places.
void classify_left_out(const TensorInfo& target, const TensorInfo& golden, Measurement& result) {
  const bool any_nan = has_nan(target) || has_nan(golden);
  const bool both_left_out = !target.positions.empty() && !golden.positions.empty();
  if (!any_nan && !both_left_out && has_mask(target) && has_mask(golden)) {
    // Perhaps one mask, spelt with two numbers, of which one drowns all else.
    result.method = Method::kNothing;
  } else if (any_nan || (has_inf(target) != has_inf(golden) && !both_left_out)) {
    result.mismatch = Mismatch::kNonFinite;
  } else {
    result.mismatch = Mismatch::kMask;
  }
  result.differs = true;
}

void measure_sketches(const TensorInfo& target, const TensorInfo& golden, Measurement& result) {
  result.method = Method::kSketch;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (target.sketch[bucket] != golden.sketch[bucket]) ++result.changed;
  }
  // The statistics bound the distance from below, and see what the sketch may have cancelled.
  result.distance = std::max(sketch_distance(target.sketch, golden.sketch),
                             std::abs(norm_of(target) - norm_of(golden)));
  if (target.positions.empty() && golden.positions.empty()) {
    result.distance =
        std::max({result.distance, std::abs(value_or_zero(target.max) - value_or_zero(golden.max)),
                  std::abs(value_or_zero(target.min) - value_or_zero(golden.min))});
  }
  if (target.positions != golden.positions || target.nan_count != golden.nan_count) {
    classify_left_out(target, golden, result);
  }
}

// In MindSpore, msprobe takes those of integers and of float64 in float32.
bool has_float32_statistics(const TensorInfo& tensor) {
  return tensor.sketch.empty() && tensor.type.starts_with("mindspore.") &&
         rounding_of(tensor) < traits(DType::kFloat32).rounding_unit;
}

void measure_statistics(const TensorInfo& target, const TensorInfo& golden, Measurement& result) {
  result.method = Method::kStatistics;
  if (has_nan(target) != has_nan(golden) || has_inf(target) != has_inf(golden)) {
    return classify_left_out(target, golden, result);
  }
  // Each statistic moves by no more than the distance, the mean by that over the root of the count.
  const auto gap = [](const std::optional<Number>& a, const std::optional<Number>& b) {
    const double difference = a && b ? std::abs(to_double(*a) - to_double(*b)) : 0;
    return std::isfinite(difference) ? difference : 0;
  };
  const bool are_masks = has_mask(target) && has_mask(golden);
  result.distance = gap(target.max, golden.max);
  if (are_masks) return;
  result.distance =
      std::max({result.distance, gap(target.min, golden.min), gap(target.norm, golden.norm),
                gap(target.mean, golden.mean) * std::sqrt(count_of(target))});
  if ((has_float32_statistics(target) || has_float32_statistics(golden)) &&
      result.distance <= kFloat32Statistics * result.size) {
    result.distance = 0;
  }
}

}  // namespace

std::string_view method_name(Method method) {
  constexpr std::array<std::string_view, 5> kNames{"none", "checksums", "statistics", "sketches",
                                                   "tensors"};
  return kNames[static_cast<size_t>(method)];
}

double Measurement::error() const {
  if (mismatch == Mismatch::kNonFinite) return std::numeric_limits<double>::infinity();
  if (mismatch != Mismatch::kNo) return 1;
  return method == Method::kNothing || distance == 0 ? 0 : distance / std::max(size, distance / 2);
}

bool have_like_checksums(const TensorInfo& target, const TensorInfo& golden) {
  return !target.checksum.empty() && !golden.checksum.empty() &&
         is_crc(target.checksum) == is_crc(golden.checksum);
}

Measurement measure(const TensorInfo& target, const TensorInfo& golden,
                    std::shared_ptr<const Difference> difference, bool trusts_checksums) {
  Measurement result;
  result.size = std::max(norm_of(target), norm_of(golden));
  // Equal counts are enough: a reshape changes no element's logical index.
  if (count_of(target) != count_of(golden)) {
    result.mismatch = Mismatch::kShape;
    result.differs = true;
    return result;
  }
  // MindSpore spells dtypes differently.
  const bool has_one_dtype =
      target.dtype == golden.dtype ||
      (parse_dtype(target.dtype) && parse_dtype(target.dtype) == parse_dtype(golden.dtype));
  const bool is_alike = has_one_dtype && target.shape == golden.shape;
  const bool has_checksums = is_alike && trusts_checksums && have_like_checksums(target, golden);
  if (difference) {
    result.method = Method::kTensors;
    result.distance = difference->kept_distance;
    result.size = std::max(difference->kept_target_norm, difference->kept_golden_norm);
    result.changed = difference->unequal;
    result.differs = difference->unequal > 0;
    if (difference->left_out_mismatches > 0) classify_left_out(target, golden, result);
  } else if (!target.sketch.empty() && !golden.sketch.empty() &&
             target.placement == golden.placement) {
    measure_sketches(target, golden, result);
  } else if (target.max && golden.max) {
    measure_statistics(target, golden, result);
    // Each tool, and each version, rounds the statistics of equal tensors in its own way.
    if (has_checksums && target.checksum == golden.checksum && is_crc(target.checksum))
      result.distance = 0;
  }
  result.differs = result.differs || result.distance > 0 ||
                   (has_checksums && target.checksum != golden.checksum);
  const bool is_empty = count_of(target) == 0;
  result.is_identical = is_alike && !result.differs && (has_checksums || difference || is_empty);
  if (result.is_identical)
    result.method =
        std::max(result.method, has_checksums ? Method::kChecksums : Method::kStatistics);
  result.difference = std::move(difference);
  return result;
}

double norm_of(const TensorInfo& tensor) {
  if (!tensor.positions.empty()) return tensor.kept_norm;
  const double norm = std::abs(value_or_zero(tensor.norm));
  return norm > 0 ? norm : peak_of(tensor);
}

double rms_of(const TensorInfo& tensor) {
  return norm_of(tensor) / std::sqrt(std::max(count_of(tensor), 1.0));
}

double deviation_of(const TensorInfo& tensor) {
  const double mean = tensor.positions.empty() ? value_or_zero(tensor.mean) : 0;
  return std::sqrt(std::max(0.0, std::pow(rms_of(tensor), 2) - mean * mean));
}

double peak_of(const TensorInfo& tensor) {
  const double peak =
      std::max(std::abs(value_or_zero(tensor.max)), std::abs(value_or_zero(tensor.min)));
  return tensor.positions.empty() ? peak : std::min(peak, tensor.kept_norm);
}

double count_of(const TensorInfo& tensor) {
  return static_cast<double>(element_count(tensor.shape));
}

double rounding_of(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  if (!dtype) return 0;
  const DTypeTraits& type = traits(traits(*dtype).component);
  if (type.size >= sizeof(float)) return kWideRoundings * type.rounding_unit;
  return type.component == DType::kFloat16 ? float16_rounding(rms_of(tensor)) : type.rounding_unit;
}

double float16_rounding(double rms) {
  return std::max(traits(DType::kFloat16).rounding_unit, float16_underflow(rms));
}

double typical_rounding(DType dtype, double rms) {
  // Over values whose logarithms are evenly spread.
  constexpr double kRmsOfUnit = 0.425;
  const DTypeTraits& type = traits(traits(dtype).component);
  if (type.size >= sizeof(float)) return kWideRoundings * type.rounding_unit;
  return std::hypot(kRmsOfUnit * type.rounding_unit,
                    type.component == DType::kFloat16 ? float16_underflow(rms) : 0);
}

double typical_rounding(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return dtype ? typical_rounding(*dtype, rms_of(tensor)) : 0;
}

}  // namespace tensorprobe
