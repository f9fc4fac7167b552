#include "tensorprobe/kernels/difference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensorprobe/base/error.h"
#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/tensor/element_reader.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensorprobe/kernels/difference.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef TENSORPROBE_DIFFERENCE_SUMS
#define TENSORPROBE_DIFFERENCE_SUMS
namespace tensorprobe {
namespace {

constexpr size_t kBatch = 1024;

// Both sides of a stretch of elements. Zeros pad it to a multiple of any vector's length.
struct Batch {
  alignas(64) std::array<double, kBatch> target;
  alignas(64) std::array<double, kBatch> golden;
  size_t padded_count;
};

// Long double for its range: the square of a float64 may not fit in one.
struct Products {
  long double target = 0;
  long double golden = 0;
  long double cross = 0;
  long double error = 0;

  void add(long double t, long double g) {
    target += t * t;
    golden += g * g;
    cross += t * g;
    error += (t - g) * (t - g);
  }

  void operator+=(const Products& other) {
    target += other.target;
    golden += other.golden;
    cross += other.cross;
    error += other.error;
  }
};

struct BatchSums {
  Products products;
  double target_peak;
  double golden_peak;
  double max_absolute_error;
  double max_relative_error;
  size_t unequal;
  size_t within_one_thousandth;
  size_t within_five_thousandths;
};

}  // namespace
}  // namespace tensorprobe
#endif

HWY_BEFORE_NAMESPACE();
namespace tensorprobe::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// T is the type in which relative errors are rounded. Doing each operation in double and rounding
// its result to float gives what float arithmetic would.
template <typename T>
BatchSums sum_batch_as(const Batch& batch) {
  const hn::CappedTag<double, 8> d;
  using V = hn::Vec<decltype(d)>;
  const auto rounded = [&](V value) HWY_ATTR {
    if constexpr (hwy::IsSame<T, float>()) {
      // Highway's scalar target would saturate where the others overflow to infinity.
      const V narrow = hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<float, decltype(d)>(), value));
      return hn::IfThenElse(hn::Gt(hn::Abs(value), hn::Set(d, std::numeric_limits<float>::max())),
                            hn::Mul(value, hn::Inf(d)), narrow);
    } else {
      return value;
    }
  };
  const V zero = hn::Zero(d);
  V targets = zero;
  V goldens = zero;
  V crosses = zero;
  V errors = zero;
  V target_peak = zero;
  V golden_peak = zero;
  V max_absolute = zero;
  V max_relative = zero;
  BatchSums sums{};
  for (size_t at = 0; at < batch.padded_count; at += hn::Lanes(d)) {
    const V t = hn::Load(d, batch.target.data() + at);
    const V g = hn::Load(d, batch.golden.data() + at);
    const V error = hn::Sub(t, g);
    targets = hn::MulAdd(t, t, targets);
    goldens = hn::MulAdd(g, g, goldens);
    crosses = hn::MulAdd(t, g, crosses);
    errors = hn::MulAdd(error, error, errors);
    target_peak = hn::Max(target_peak, hn::Abs(t));
    golden_peak = hn::Max(golden_peak, hn::Abs(g));
    max_absolute = hn::Max(max_absolute, hn::Abs(error));

    const V shift =
        hn::IfThenElseZero(hn::Eq(g, zero), hn::Set(d, std::numeric_limits<T>::epsilon()));
    const V divisor = hn::Add(g, shift);
    const V excess = rounded(hn::Sub(rounded(hn::Add(t, shift)), divisor));
    const V relative = hn::Abs(rounded(hn::Div(excess, divisor)));
    max_relative = hn::Max(max_relative, relative);
    sums.unequal += hn::CountTrue(d, hn::Ne(t, g));
    sums.within_one_thousandth += hn::CountTrue(d, hn::Lt(relative, hn::Set(d, T(0.001))));
    sums.within_five_thousandths += hn::CountTrue(d, hn::Lt(relative, hn::Set(d, T(0.005))));
  }
  const auto total = [&](V lanes) HWY_ATTR { return hn::GetLane(hn::SumOfLanes(d, lanes)); };
  const auto peak = [&](V lanes) HWY_ATTR { return hn::GetLane(hn::MaxOfLanes(d, lanes)); };
  sums.products = {total(targets), total(goldens), total(crosses), total(errors)};
  sums.target_peak = peak(target_peak);
  sums.golden_peak = peak(golden_peak);
  sums.max_absolute_error = peak(max_absolute);
  sums.max_relative_error = peak(max_relative);
  return sums;
}

BatchSums sum_batch(const Batch& batch, bool in_float) {
  return in_float ? sum_batch_as<float>(batch) : sum_batch_as<double>(batch);
}

}  // namespace
}  // namespace tensorprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorprobe {
namespace {

HWY_EXPORT(sum_batch);

double code(double value, MaskLimits limits) {
  if (limits.keeps(value)) return 0;
  return std::isnan(value) ? kNaNCode : std::copysign(1.0, value);
}

double root(long double squares) { return static_cast<double>(std::sqrt(squares)); }

class Comparer {
 public:
  Comparer(DType target, DType golden)
      : target_(target),
        golden_(golden),
        target_limits_(mask_limits(target)),
        golden_limits_(mask_limits(golden)),
        in_float_(is_narrow_float(target) && is_narrow_float(golden)) {}

  void add(const std::byte* target, const std::byte* golden, size_t count) {
    for (size_t first = 0; first < count; first += kBatch) {
      add_batch(target + first * traits(target_).size, golden + first * traits(golden_).size,
                std::min(kBatch, count - first));
    }
  }

  Difference finish() {
    Products all = kept_;
    all += masked_;
    result_.distance = root(all.error);
    result_.kept_distance = root(kept_.error);
    result_.kept_target_norm = root(kept_.target);
    result_.kept_golden_norm = root(kept_.golden);
    const bool target_is_zero = root(all.target) <= std::numeric_limits<double>::epsilon();
    const bool golden_is_zero = root(all.golden) <= std::numeric_limits<double>::epsilon();
    if (target_is_zero != golden_is_zero) {
      result_.cosine = std::numeric_limits<double>::quiet_NaN();
    } else if (!target_is_zero) {
      result_.cosine = static_cast<double>(all.cross / std::sqrt(all.target * all.golden));
    }
    return result_;
  }

 private:
  static bool is_narrow_float(DType dtype) {
    return !traits(dtype).is_exact() && sketches_in_float(dtype);
  }

  void add_batch(const std::byte* target, const std::byte* golden, size_t count) {
    decode(target_, target, count, batch_.target.data());
    decode(golden_, golden, count, batch_.golden.data());
    batch_.padded_count = (count + 7) / 8 * 8;
    for (size_t at = count; at < batch_.padded_count; ++at) {
      batch_.target[at] = batch_.golden[at] = 0;
    }

    BatchSums sums = HWY_DYNAMIC_DISPATCH(sum_batch)(batch_, in_float_);
    const auto can_square = [](double peak) { return peak == 0 || peak > 0x1p-400; };
    const bool is_ordinary =
        std::isfinite(sums.products.error) && target_limits_.keeps(-sums.target_peak) &&
        golden_limits_.keeps(-sums.golden_peak) && can_square(sums.target_peak) &&
        can_square(sums.golden_peak) && can_square(sums.max_absolute_error);
    if (is_ordinary) {
      kept_ += sums.products;
    } else {
      const size_t unequal = add_unusual(count);
      sums = HWY_DYNAMIC_DISPATCH(sum_batch)(batch_, in_float_);
      sums.unequal = unequal;
    }
    if (target_ == golden_ && traits(target_).is_exact() && sums.golden_peak >= 0x1p53) {
      sums.unequal = count_unequal_words(target, golden, count);
    }

    const size_t padding = batch_.padded_count - count;
    result_.count += static_cast<int64_t>(count);
    result_.unequal += static_cast<int64_t>(sums.unequal);
    result_.within_one_thousandth += static_cast<int64_t>(sums.within_one_thousandth - padding);
    result_.within_five_thousandths += static_cast<int64_t>(sums.within_five_thousandths - padding);
    result_.max_absolute_error = std::max(result_.max_absolute_error, sums.max_absolute_error);
    result_.max_relative_error = std::max(result_.max_relative_error, sums.max_relative_error);
  }

  // Adds the products one by one, zeroes what is not finite, and counts the unequal elements.
  size_t add_unusual(size_t count) {
    size_t unequal = 0;
    for (size_t at = 0; at < count; ++at) {
      double& t = batch_.target[at];
      double& g = batch_.golden[at];
      const double target_code = code(t, target_limits_);
      const double golden_code = code(g, golden_limits_);
      if (t != g && !(std::isnan(t) && std::isnan(g))) ++unequal;
      if (target_code != golden_code) ++result_.left_out_mismatches;
      if (std::isnan(t) != std::isnan(g) || std::isinf(t) != std::isinf(g)) {
        ++result_.nonfinite_mismatches;
      }
      if (!std::isfinite(t) || !std::isfinite(g)) t = g = 0;
      (target_code == 0 && golden_code == 0 ? kept_ : masked_).add(t, g);
    }
    return unequal;
  }

  static size_t count_unequal_words(const std::byte* a, const std::byte* b, size_t count) {
    size_t unequal = 0;
    for (size_t at = 0; at < count * sizeof(uint64_t); at += sizeof(uint64_t)) {
      if (!std::equal(a + at, a + at + sizeof(uint64_t), b + at)) ++unequal;
    }
    return unequal;
  }

  DType target_;
  DType golden_;
  MaskLimits target_limits_;
  MaskLimits golden_limits_;
  bool in_float_;
  Batch batch_{};
  Products kept_;
  Products masked_;
  Difference result_;
};

// `Tensor` has a dtype and a shape. `read` gives both sides' next elements.
template <typename Tensor, typename Read>
Difference compare_in_chunks(const Tensor& target, const Tensor& golden, bool can_pair,
                             int64_t chunk, Read read) {
  const DTypeTraits& target_type = traits(target.dtype);
  const DTypeTraits& golden_type = traits(golden.dtype);
  const bool is_complex = target_type.category == DTypeClass::kComplex;
  if (!can_pair || is_complex != (golden_type.category == DTypeClass::kComplex)) {
    fail("cannot compare {} {} with {} {}", target_type.name, shape_text(target.shape),
         golden_type.name, shape_text(golden.shape));
  }
  const int64_t count = element_count(target.shape);
  Comparer comparer(target_type.component, golden_type.component);
  for (int64_t first = 0; first < count; first += chunk) {
    const int64_t length = std::min(chunk, count - first);
    const auto [t, g] = read(first, length);
    comparer.add(t, g, static_cast<size_t>(length) * (is_complex ? 2 : 1));
  }
  return comparer.finish();
}

}  // namespace

Difference difference(const View& target, const View& golden) {
  ElementReader t(target);
  ElementReader g(golden);
  return compare_in_chunks(target, golden, target.shape == golden.shape, kChunkElements,
                           [&](int64_t first, int64_t length) {
                             return std::pair(t.read(first, length), g.read(first, length));
                           });
}

Difference difference(TensorReader& target, TensorReader& golden) {
  const bool can_pair =
      element_count(target.tensor().shape) == element_count(golden.tensor().shape);
  return compare_in_chunks(target.tensor(), golden.tensor(), can_pair, TensorReader::kChunk,
                           [&](int64_t /*first*/, int64_t length) {
                             return std::pair(target.next(length), golden.next(length));
                           });
}

}  // namespace tensorprobe
#endif
