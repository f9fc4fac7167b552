#include "tensorprobe/check/rounding_noise.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensorprobe/base/random.h"
#include "tensorprobe/base/word_list.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kExact =
    "_local_scalar_dense _to_copy _unsafe_index _unsafe_view abs alias all amax amin aminmax any "
    "cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy copysign count_nonzero detach "
    "diag_embed diagonal_backward embedding empty empty_like empty_strided eq equal eye fill flip "
    "floor fmax fmin full full_like gather ge gt hardtanh hardtanh_backward im2col index "
    "index_copy index_fill index_select isfinite isinf isnan le lift_fresh logical_and logical_not "
    "logical_or logical_xor lt masked_fill masked_scatter masked_select maximum minimum nan_to_num "
    "ne neg new_empty new_empty_strided new_full new_ones new_zeros nonzero ones ones_like "
    "pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d relu repeat "
    "replication_pad1d replication_pad2d replication_pad3d roll round scalar_tensor "
    "select_backward select_scatter sgn sign slice_backward slice_scatter squeeze stack take "
    "threshold threshold_backward tril triu trunc unsafe_split unsafe_split_with_sizes unsqueeze "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero zeros zeros_like";
constexpr std::string_view kSelects =
    "adaptive_max_pool2d adaptive_max_pool3d argmax argmin argsort cummax cummin kthvalue max "
    "max_pool2d_with_indices max_pool3d_with_indices median min mode nanmedian sort topk";
constexpr std::string_view kCancelling =
    "celu elu elu_backward gelu gelu_backward hardsigmoid hardswish hardswish_backward "
    "log_sigmoid_backward log_sigmoid_forward mish mish_backward silu_backward softplus "
    "softplus_backward";
constexpr std::string_view kMatrixProducts = "_scaled_mm addbmm addmm addmv baddbmm bmm dot mm mv";
constexpr std::string_view kSums = "cumsum linalg_vector_norm mean nansum sum";
constexpr std::string_view kScatters =
    "_adaptive_avg_pool2d_backward _embedding_bag_backward _embedding_bag_dense_backward "
    "_index_put_impl avg_pool2d_backward col2im embedding_dense_backward index_add index_put "
    "index_reduce max_pool2d_with_indices_backward put scatter_add scatter_reduce unfold_backward";
// PyTorch's own kernels sum these operators' parameter gradients in the parameters' dtype.
constexpr std::string_view kSumsParameters = "native_layer_norm_backward";
// These round a quotient to the tensors' dtype on their way.
constexpr std::string_view kRoundsInside = "floor_divide logit";
// With or without "_backward".
constexpr std::string_view kTakeExp =
    "_log_softmax _log_softmax_backward_data _softmax binary_cross_entropy_with_logits cosh exp "
    "gelu glu log_sigmoid log_sigmoid_forward logaddexp logsumexp mish sigmoid silu sinh softplus "
    "tanh";

constexpr double kCoarseExpUlps = 64;
constexpr double kLibraryUlps = 4;  // Of exp, pow and the like, in the working precision.
constexpr double kReducedUnit = 0x1p-11;

std::string_view plain_name(std::string_view name) {
  if (name.starts_with("_foreach_")) name.remove_prefix(9);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

// About how many terms go into one element of an output.
double term_count(const OperatorUse& use, int64_t output_count) {
  std::vector<int64_t> counts = use.input_counts;
  std::ranges::sort(counts, std::greater());
  counts.resize(2, 1);
  const auto outputs = static_cast<double>(std::max<int64_t>(output_count, 1));
  const auto first = static_cast<double>(counts[0]);
  const double of_product = std::sqrt(first * static_cast<double>(counts[1]) / outputs);
  return std::max({first / outputs, of_product, static_cast<double>(use.longest_axis)});
}

bool takes_exp(std::string_view name) {
  constexpr std::string_view kBackward = "_backward";
  if (name.ends_with(kBackward)) name.remove_suffix(kBackward.size());
  return is_one_of(name, kTakeExp);
}

bool sums(Behaviour behaviour) { return behaviour >= Behaviour::kProduct; }

double typical_size(std::span<const double> values) {
  double squares = 0;
  double count = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(squares / count);
}

}  // namespace

Behaviour behaviour_of(std::string_view name, bool is_pointwise) {
  is_pointwise = is_pointwise || (name.starts_with("_foreach_") && name != "_foreach_norm");
  name = plain_name(name);
  if (is_one_of(name, kExact)) return Behaviour::kExact;
  if (is_one_of(name, kSelects)) return Behaviour::kSelects;
  if (is_one_of(name, "add mul rsub sub")) return Behaviour::kArithmetic;
  if (is_one_of(name, kCancelling)) return Behaviour::kCancelling;
  if (is_one_of(name, kScatters)) return Behaviour::kScatters;
  if (is_one_of(name, kMatrixProducts) || is_one_of(name, kSums) || name == "convolution") {
    return Behaviour::kProduct;
  }
  return is_pointwise ? Behaviour::kElementary : Behaviour::kFused;
}

NoiseModel::NoiseModel(std::span<const DType> dtypes, ReducedProducts reduced, bool has_coarse_exp)
    : reduced_(reduced), has_coarse_exp_(has_coarse_exp) {
  bool has_floats = false;
  for (const DType dtype : dtypes) {
    if (traits(dtype).is_exact()) continue;
    has_floats = true;
    // Nothing computes in eight bits.
    const FloatFormat format = format_of(traits(dtype).size == 1 ? DType::kBFloat16 : dtype);
    storage_.unit = std::max(storage_.unit, format.unit);
    storage_.smallest = std::max(storage_.smallest, format.smallest);
  }
  if (!has_floats) storage_ = format_of(DType::kFloat32);
  working_unit_ = std::min(storage_.unit, format_of(DType::kFloat32).unit);
}

void NoiseModel::observe(const OperatorUse& use, bool is_forward) {
  const Behaviour behaviour = behaviour_of(use.name, use.is_pointwise);
  if (behaviour <= Behaviour::kSelects || use.output_counts.empty()) return;
  forward_roundings_ += is_forward ? 1 : 0;
  profile_.has_sums = profile_.has_sums || sums(behaviour);
  profile_.may_flush = profile_.may_flush || behaviour != Behaviour::kArithmetic;
  const OperatorNoise noise = noise_of(use, is_forward);
  const auto least = std::ranges::min(noise.outputs, {}, &OutputNoise::relative);
  profile_.relative = std::max(profile_.relative, least.relative);
}

OutputNoise NoiseModel::output_noise(const OperatorUse& use, Behaviour behaviour,
                                     int64_t count) const {
  const bool is_double = storage_.unit < format_of(DType::kFloat32).unit;
  const double flushed = is_double ? 0 : format_of(DType::kFloat32).smallest;
  OutputNoise noise{storage_.unit, storage_.spacing(0) / 2};
  if (behaviour == Behaviour::kArithmetic) return noise;
  const std::string_view name = plain_name(use.name);
  const bool is_coarse = has_coarse_exp_ && !is_double && takes_exp(name);
  const double of_coarse_exp = is_coarse ? kCoarseExpUlps * working_unit_ : 0;
  noise.relative += kLibraryUlps * working_unit_ + of_coarse_exp;
  noise.absolute = std::max(noise.absolute, flushed);
  if (!sums(behaviour)) return noise;
  noise.relative += working_unit_ * std::sqrt(term_count(use, count)) / 2;
  // Partial results in the tensors' dtype may be subnormal.
  if (behaviour != Behaviour::kProduct) noise.absolute *= std::sqrt(term_count(use, count));
  // The logarithm of a sum that is nearly 1.
  if (name == "_log_softmax" || name == "logsumexp") noise.absolute = storage_.unit + of_coarse_exp;
  if (name.starts_with("grid_sampler") || name.find("upsample") != std::string_view::npos) {
    // Its weights are the fractions of rounded coordinates.
    noise.of_typical = kLibraryUlps * working_unit_ * static_cast<double>(use.longest_axis);
  } else if (behaviour == Behaviour::kScatters) {
    noise.of_typical = storage_.unit * std::sqrt(static_cast<double>(use.collisions - 1)) / 2;
  } else if (is_one_of(name, kSumsParameters) && count < use.input_counts.front()) {
    const int64_t rows = use.input_counts.front() / std::max<int64_t>(count, 1);
    noise.of_typical = storage_.unit * std::sqrt(static_cast<double>(rows));
  }
  return noise;
}

OperatorNoise NoiseModel::noise_of(const OperatorUse& use, bool is_forward) const {
  const Behaviour behaviour = behaviour_of(use.name, use.is_pointwise);
  OperatorNoise noise;
  if (behaviour <= Behaviour::kSelects) return noise;
  int64_t fewest = INT64_MAX;
  for (const int64_t count : use.output_counts) {
    noise.outputs.push_back(output_noise(use, behaviour, count));
    fewest = std::min(fewest, count);
  }
  // The judge knows the last rounding, and here it is the only one.
  if (behaviour == Behaviour::kArithmetic && is_forward && forward_roundings_ == 1) {
    std::ranges::fill(noise.outputs, OutputNoise{working_unit_});
  }
  noise.inputs = is_one_of(plain_name(use.name), kRoundsInside) ? storage_.unit : working_unit_;
  if (behaviour == Behaviour::kCancelling) noise.of_first_input = kLibraryUlps * working_unit_;
  if (!sums(behaviour)) return noise;
  const std::string_view name = plain_name(use.name);
  const bool is_reduced = name.starts_with("convolution")
                              ? reduced_.convolutions
                              : reduced_.matrices && (is_one_of(name, kMatrixProducts) ||
                                                      name.find("attention") != name.npos);
  const double unit =
      std::max(storage_.unit, is_reduced && working_unit_ > 0x1p-53 ? kReducedUnit : 0);
  noise.inputs = (behaviour == Behaviour::kProduct ? 0.7 : 1) * unit +
                 working_unit_ * std::sqrt(term_count(use, fewest)) / 2;
  return noise;
}

double NoiseModel::rounded(double scalar) const {
  const double near = storage_.rounded(scalar);
  return near == 0 ? scalar : near;
}

void add_output_noise(std::span<double> values, const OutputNoise& noise, uint64_t seed) {
  const double absolute =
      noise.absolute + (noise.of_typical == 0 ? 0 : noise.of_typical * typical_size(values));
  for (double& value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    const double bound = noise.relative * std::abs(value) + absolute;
    value += bound * random_signed(seed, std::bit_cast<uint64_t>(value));
  }
}

void add_input_noise(std::span<double> values, double relative, uint64_t seed) {
  for (size_t at = 0; at < values.size(); ++at)
    values[at] *= 1 + relative * random_signed(seed, at);
}

void break_ties(std::span<double> values, uint64_t seed, bool reverses) {
  constexpr double kRelative = 0x1p-36;  // Far below float32's spacing.
  constexpr double kLeast = 1e-200;
  for (size_t at = 0; at < values.size(); ++at) {
    const double value = std::clamp(values[at], -1e300, 1e300);
    const double shift = (kRelative * std::abs(value) + kLeast) * random_signed(seed, at);
    values[at] = reverses ? value - shift : value + shift;
  }
}

}  // namespace tensorprobe
