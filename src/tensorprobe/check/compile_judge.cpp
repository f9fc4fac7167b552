#include "tensorprobe/check/compile_judge.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/check/widened.h"
#include "tensorprobe/kernels/difference.h"

namespace tensorprobe {
namespace {

std::string mismatch(const std::optional<View>& compiled, const std::optional<View>& eager) {
  if (!compiled || !eager) return fmt::format("Only {} has it.", eager ? "eager" : "compiled code");
  if (compiled->shape != eager->shape) {
    return fmt::format("Its shape is {}, and eager's is {}.", shape_text(compiled->shape),
                       shape_text(eager->shape));
  }
  if (compiled->dtype == eager->dtype) return "";
  return fmt::format("Its dtype is {}, and eager's is {}.", traits(compiled->dtype).name,
                     traits(eager->dtype).name);
}

// msprobe's three figures. A NaN or Inf on one side only is an infinite error.
void measure(const View& compiled, const View& eager, CompileRow& row) {
  constexpr double kLeastDivisor = 1e-8;
  const std::vector<double> found = widened(compiled);
  const std::vector<double> due = widened(eager);
  for (size_t at = 0; at < found.size(); ++at) {
    if (found[at] == due[at] || (std::isnan(found[at]) && std::isnan(due[at]))) continue;
    const bool is_finite = std::isfinite(found[at]) && std::isfinite(due[at]);
    const double error = is_finite ? std::abs(found[at] - due[at]) : INFINITY;
    const double size = is_finite ? std::abs(due[at]) : 0;
    row.max_abs = std::max(row.max_abs, error);
    row.mean_abs += error / static_cast<double>(found.size());
    row.max_rel = std::max(row.max_rel, error / (size + kLeastDivisor));
  }
}

}  // namespace

CompileJudge::CompileJudge(const std::optional<View>& compiled, const std::optional<View>& eager,
                           const ModuleNoise& noise, double threshold)
    : row_{.note = mismatch(compiled, eager)}, scale_(noise.scale()), threshold_(threshold) {
  if (compiled) row_.shape = compiled->shape;
  if (!compiled || !eager || !row_.note.empty()) {
    row_.status = CompileStatus::kFail;
    return;
  }
  row_.max_abs = row_.mean_abs = row_.max_rel = row_.error = 0;
  if (difference(*compiled, *eager).unequal == 0) return;
  measure(*compiled, *eager, row_);
  judge_.emplace(0, *compiled, *eager, noise.profile());
}

void CompileJudge::add_sample(const View& sample) {
  if (judge_) judge_->add_sample(sample, scale_);
}

bool CompileJudge::wants_samples() const { return judge_ && judge_->wants_samples(); }

CompileRow CompileJudge::row() const {
  CompileRow row = row_;
  if (!judge_) return row;
  const OutputOutcome outcome = judge_->outcome();
  row.error = outcome.error;
  row.allowed = std::max(outcome.allowed, threshold_);
  const bool is_tolerated =
      outcome.result == CheckResult::kInaccurate && threshold_ > 0 && outcome.error <= threshold_;
  if (is_failure(outcome.result) && !is_tolerated) {
    row.status = CompileStatus::kFail;
    row.note = outcome.message;
  }
  return row;
}

}  // namespace tensorprobe
