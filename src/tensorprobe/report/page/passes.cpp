#include "tensorprobe/report/page/passes.h"

#include <algorithm>

namespace tensorprobe::page {
namespace {

bool is_in_model(const Record& record) {
  return record.kind == RecordKind::kModule || record.kind == RecordKind::kInputs ||
         (record.kind == RecordKind::kCall && !record.module.empty());
}

void number(const Rows& rows, std::vector<Pass>& passes) {
  const auto uses_model = [&](const Pass& pass) {
    return std::ranges::any_of(pass.rows,
                               [&](size_t row) { return is_in_model(*rows[row].record); });
  };
  const bool shows_model = std::ranges::any_of(passes, uses_model);
  size_t micro_step = 0;
  bool is_past_backward = false;
  for (size_t at = 0; at < passes.size(); ++at) {
    Pass& pass = passes[at];
    if (pass.kind == PassKind::kForward && is_past_backward) {
      const bool has_backward =
          at + 1 < passes.size() && passes[at + 1].kind == PassKind::kBackward;
      if (shows_model ? uses_model(pass) : has_backward) {
        ++micro_step;
        is_past_backward = false;
      } else {
        pass.kind = PassKind::kOther;
      }
    }
    is_past_backward = is_past_backward || pass.kind == PassKind::kBackward;
    pass.micro_step = micro_step;
  }
}

}  // namespace

Recomputation::Recomputation(const Rows& rows) : rows_(rows) {
  const std::array graphs{&rows.target(), rows.pair() != nullptr ? &rows.pair()->golden : nullptr};
  for (size_t side = 0; side < 2; ++side) {
    if (graphs[side] == nullptr || graphs[side]->trace().is_ours) continue;
    for (const Frames& frames : graphs[side]->trace().stacks)
      settings_[side].push_back(setting_of(frames));
  }
}

Recomputation::Setting Recomputation::setting_of(const Frames& frames) {
  bool is_in_module = false;
  for (const std::string& frame : frames) {
    const std::string_view place = std::string_view(frame).substr(0, frame.find('\n'));
    if (place.ends_with(" in recompute_fn, ")) return Setting::kRecomputing;
    if (place.ends_with(" in backward, "))
      return is_in_module ? Setting::kRecomputing : Setting::kBackward;
    is_in_module =
        is_in_module || place.ends_with(" in forward, ") || place.ends_with(" in _call_impl, ");
  }
  return Setting::kPlain;
}

Recomputation::Setting Recomputation::setting_at(size_t row) const {
  const Record& record = *rows_[row].record;
  const std::vector<Setting>& settings = settings_[rows_.is_golden_only(row) ? 1 : 0];
  if (record.is_gradient || record.kind == RecordKind::kParameterGradients)
    return Setting::kBackward;
  if (record.is_recompute) return Setting::kRecomputing;
  if (record.phase == Phase::kBackward) return Setting::kBackward;
  const auto stack = static_cast<size_t>(record.stack);
  const Setting setting = stack < settings.size() ? settings[stack] : Setting::kPlain;
  const bool is_module = record.kind == RecordKind::kModule;
  return is_module && setting == Setting::kBackward ? Setting::kRecomputing : setting;
}

bool Recomputation::is_in_backward(size_t row) const { return setting_at(row) != Setting::kPlain; }
bool Recomputation::is_recomputed(size_t row) const {
  return setting_at(row) == Setting::kRecomputing;
}

std::vector<Pass> find_passes(const Rows& rows, const Recomputation& recomputation,
                              std::span<const size_t> outermost) {
  std::vector<Pass> passes;
  // Some versions of msprobe list a parameter's gradient where its module's forward ran.
  std::vector<size_t> early;
  for (const size_t row : outermost) {
    const Record& record = *rows[row].record;
    const PassKind kind = recomputation.is_in_backward(row)   ? PassKind::kBackward
                          : record.phase == Phase::kOptimizer ? PassKind::kOptimizer
                                                              : PassKind::kForward;
    if (passes.empty() || passes.back().kind != kind) {
      if (record.kind == RecordKind::kParameterGradients) {
        early.push_back(row);
        continue;
      }
      passes.push_back({kind});
      if (kind == PassKind::kBackward) passes.back().rows = std::exchange(early, {});
    }
    passes.back().rows.push_back(row);
  }
  if (!early.empty()) passes.push_back({PassKind::kBackward, 0, std::move(early)});
  number(rows, passes);
  return passes;
}

}  // namespace tensorprobe::page
