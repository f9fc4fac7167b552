#include "tensorprobe/check/standards.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kAbsolute =
    "add div divide leaky_relu mul prelu reciprocal rsqrt rsub square sub truediv";
constexpr std::string_view kBinary =
    "abs absolute argmin bitwise_and broadcast_to ceil equal fill flatten floor gather greater "
    "greater_equal histc isfinite isnan less less_equal logical_and logical_not logical_or "
    "masked_fill max_pool3d maximum minimum neg nonzero not_equal one_hot pad relu reshape round "
    "select sign sort tile topk transpose tril triu type_as";
constexpr std::string_view kUlp =
    "addbmm addmm baddbmm bilinear bmm chain_matmul hspmm linear matmul mm mv smm sspaddmm";

// "add", of add_, __add__, __iadd__ and __radd__.
bool names(std::string_view words, std::string_view name) {
  const bool is_special = name.starts_with("__");
  if (is_special) name.remove_prefix(2);
  while (name.ends_with('_')) name.remove_suffix(1);
  const bool has_prefix = is_special && (name.starts_with('i') || name.starts_with('r'));
  return is_one_of(name, words) || (has_prefix && is_one_of(name.substr(1), words));
}

Standard standard_for(std::string_view name, DType dtype, Edition edition) {
  if (traits(dtype).is_exact()) return Standard::kBinary;
  if (traits(dtype).size == 1) return Standard::kUlp;
  if (edition == Edition::k26) return Standard::kBenchmark;
  if (names(kAbsolute, name)) return Standard::kAbsolute;
  if (names(kBinary, name)) return Standard::kBinary;
  if (names(kUlp, name)) return Standard::kUlp;
  return names("conv1d conv2d", name) ? Standard::kThousandth : Standard::kBenchmark;
}

class Judge {
 public:
  Judge(DType dtype, const Figures& target, const Figures& golden)
      : dtype_(dtype), target_(target), golden_(golden) {}

  StandardVerdict judge(std::string_view name, Edition edition) {
    verdict_.standard = standard_for(name, dtype_, edition);
    switch (verdict_.standard) {
      case Standard::kAbsolute:
        for (const char* key : {"non_finite_rate", "rel_rate", "abs_rate"}) require_zero(key);
        break;
      case Standard::kBinary:
        require_zero("mismatch_rate");
        break;
      case Standard::kThousandth:
        add("within_1000th", of(target_, "within_1000th"), of(target_, "within_1000th") >= 0.999);
        break;
      case Standard::kUlp:
        judge_ulps();
        break;
      case Standard::kBenchmark:
        judge_ratios(name, edition);
        break;
    }
    if (!missing_.empty()) {
      return {verdict_.standard, CheckResult::kUnchecked,
              fmt::format("A table lacks the figure {}.", missing_)};
    }
    if (!failed_.empty()) {
      verdict_.result = CheckResult::kInaccurate;
      verdict_.message = fmt::format("It misses the standard: {}.", fmt::join(failed_, ", "));
    }
    return verdict_;
  }

 private:
  double of(const Figures& figures, std::string_view key) {
    if (figures.contains(key)) return figures.at(key);
    missing_ = key;
    return NAN;
  }

  void add(std::string_view key, double value, std::optional<bool> passes) {
    verdict_.checks.push_back({key, value, passes});
    const std::string_view kind =
        verdict_.standard == Standard::kBenchmark && key != "non_finite_rate" ? " ratio" : "";
    if (passes == false) failed_.push_back(fmt::format("{}{} is {:.3g}", key, kind, value));
  }

  void require_zero(std::string_view key) { add(key, of(target_, key), of(target_, key) == 0); }

  // Figures that are not finite agree only if they are the same.
  double ratio(std::string_view key) {
    const double a = of(target_, key);
    const double b = of(golden_, key);
    if (!std::isfinite(a) || !std::isfinite(b))
      return a == b || (std::isnan(a) && std::isnan(b)) ? 1 : INFINITY;
    const double floor = dtype_ == DType::kFloat32 ? 0x1p-14 : traits(dtype_).rounding_unit;
    return std::abs(a) / std::max(std::abs(b), floor);
  }

  void judge_ulps() {
    const double mean = of(target_, "mean_ulp");
    const double rate = of(target_, "ulp_rate");
    const double against_golden = ratio("ulp_rate");
    bool passes = rate < 0.001 || (traits(dtype_).size > 1 && against_golden < 1);
    if (dtype_ == DType::kFloat32) passes = passes || mean < 64 || rate < 0.05;
    add("mean_ulp", mean, std::nullopt);
    add("ulp_rate", rate, std::nullopt);
    add("ulp_ratio", against_golden, passes);
  }

  void judge_ratios(std::string_view name, Edition edition) {
    std::pair<double, double> limits{10, 2};  // Of the largest relative error, and of the means.
    if (edition == Edition::k26 &&
        names("embedding npu_fusion_attention scatter scatter_add", name)) {
      limits = {5, 1.5};
    } else if (edition == Edition::k26 &&
               names("addmm gelu index layer_norm matmul mm nonzero npu_cross_entropy_loss "
                     "npu_rms_norm one_hot sum",
                     name)) {
      limits = {2, 1.2};
    }
    for (const auto& [key, limit] :
         std::to_array<std::pair<const char*, double>>({{"small_rate", 2},
                                                        {"rmse", limits.second},
                                                        {"max_rel", limits.first},
                                                        {"mean_rel", limits.second}})) {
      add(key, ratio(key), ratio(key) <= limit);
    }
    add("balance", ratio("balance"), std::nullopt);
    // The ratios leave such elements out.
    const auto rate_in = [](const Figures& figures) {
      return figures.contains("non_finite_rate") ? figures.at("non_finite_rate") : 0;
    };
    if (rate_in(target_) > rate_in(golden_)) add("non_finite_rate", rate_in(target_), false);
  }

  DType dtype_;
  const Figures& target_;
  const Figures& golden_;
  StandardVerdict verdict_;
  std::string_view missing_;
  std::vector<std::string> failed_;
};

}  // namespace

std::string_view standard_label(Standard standard) {
  constexpr std::array<std::string_view, 5> kLabels{"绝对阈值法", "二进制一致法", "ULP误差比对法",
                                                    "双千指标法", "标杆比对法"};
  return kLabels[static_cast<size_t>(standard)];
}

StandardVerdict judge_by_standard(std::string_view name, DType dtype, const Figures& target,
                                  const Figures& golden, Edition edition) {
  return Judge(dtype, target, golden).judge(name, edition);
}

}  // namespace tensorprobe
