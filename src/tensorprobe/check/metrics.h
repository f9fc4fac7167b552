#pragma once

// The figures of msprobe's precision standards. They are reported, and decide no verdict of ours.

#include <array>
#include <span>

#include "tensorprobe/base/json.h"
#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

struct MetricColumn {
  std::string_view key;
  std::string_view title;
};

// In the order of msprobe's details table.
inline constexpr auto kMetricColumns = std::to_array<MetricColumn>({
    {"cosine", "余弦相似度"},
    {"max_abs", "最大绝对误差"},
    {"within_100th", "双百指标"},
    {"within_1000th", "双千指标"},
    {"within_10000th", "双万指标"},
    {"mismatch_rate", "二进制一致错误率"},
    {"balance", "误差均衡性"},
    {"rmse", "均方根误差"},
    {"small_rate", "小值域错误占比"},
    {"max_rel", "相对误差最大值"},
    {"mean_rel", "相对误差平均值"},
    {"non_finite_rate", "inf/nan错误率"},
    {"rel_rate", "相对误差错误率"},
    {"abs_rate", "绝对误差错误率"},
    {"max_ulp", "ULP误差最大值"},
    {"mean_ulp", "ULP误差平均值"},
    {"ulp_rate", "ULP误差大于阈值占比"},
});

// An object with those keys, and with max_abs_index, max_rel_index and mean_error. An exact dtype
// has only mismatch_rate. Both spans have the same size, which is not 0.
Json standard_metrics(std::span<const double> result, std::span<const double> reference,
                      DType dtype);

}  // namespace tensorprobe
