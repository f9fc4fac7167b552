#include "tensorprobe/capture/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/spelling.h"
#include "tensorprobe/capture/risk.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {

using enum RecordKind;

namespace {

// msprobe's free benchmark for MindSpore lists full names, such as mindspore.ops.add.
bool lists_operator(const Config& config, const Record& record) {
  return record.kind == kCall && record.op.starts_with("mindspore.") &&
         std::ranges::count(config.list, record.op) > 0;
}

}  // namespace

bool Selection::matches(const std::vector<std::string>& patterns, const std::string& name,
                        bool counts) {
  bool found = false;
  for (const std::string& pattern : patterns) {
    if (name.find(pattern) == std::string::npos) continue;
    found = true;
    if (counts) matched_.insert(pattern);
  }
  return found;
}

bool Selection::is_at_level(const Call& call) const {
  const RecordKind kind = call.record.kind;
  if (config_.level == Level::kDebug || kind == kSaved) {
    return config_.level == Level::kDebug && kind == kSaved;
  }
  if (call.is_forced) return true;
  if (kind == kModule || kind == kParameterGradients) return config_.records_modules();
  if (kind != kCall) return config_.task != Task::kStructure;
  const bool is_named = !config_.scope.empty() || !config_.list.empty();
  return config_.records_calls() && (is_named || passes_risk_level(config_.risk_level, call.stem));
}

bool Selection::is_in_direction(const Record& record) const {
  const DataMode& mode = config_.data_mode;
  switch (record.kind) {
    case kUpdate:
      return mode.forward && mode.backward;
    case kParameterGradients:
      return mode.backward && mode.output;
    case kOutputs:
      return mode.forward && mode.output;
    case kInputs:
    case kBuffers:
      return mode.forward && mode.input;
    default:
      return record.is_gradient ? mode.backward : mode.forward;
  }
}

void Selection::enter(Call& call) {
  Record& record = call.record;
  const std::vector<std::string>& scope = config_.scope;
  const bool at_level = is_at_level(call);
  const bool saves_all =
      config_.task == Task::kTensor && (!config_.is_online || record.kind == kCall);
  if (record.kind == kSaved) {
    call.is_selected = at_level && is_in_direction(record);
    call.wants_gradient = at_level && config_.data_mode.backward;
    call.saves_tensors = saves_all;
    return;
  }
  if (!scope.empty() && scope_ == Scope::kAhead && record.name == scope.front()) {
    scope_ = Scope::kOpen;
  }

  // At these levels a listed module or call brings all that is inside it.
  const bool passes_down = config_.level == Level::kMix || config_.level == Level::kL2;
  const Call* parent = call.parent.get();
  const bool is_listed_in_full = lists_operator(config_, record);
  const auto is_listed = [&](const std::string& name, bool is_gradient, bool counts) {
    if (is_listed_in_full) {
      if (counts) matched_.insert(record.op);
      return true;
    }
    return config_.list.empty() || call.is_forced || matches(config_.list, name, counts) ||
           (parent != nullptr &&
            (is_gradient ? parent->lists_child_gradients : parent->lists_children));
  };
  const bool listed = is_listed(record.name, record.is_gradient, at_level || passes_down);
  call.is_selected =
      listed && at_level && is_in_direction(record) && (scope.empty() || scope_ == Scope::kOpen);
  call.lists_children = listed && passes_down;
  call.saves_tensors = matches(config_.tensor_list, record.name, call.is_selected) || saves_all;
  if (record.kind != kCall && record.kind != kModule) return;

  record.has_inputs = config_.data_mode.input;
  record.has_outputs = config_.data_mode.output;
  if (record.is_gradient) return;
  const bool needs_name = !config_.list.empty() || !scope.empty();
  const std::string gradient =
      needs_name ? record_name(record.kind, call.stem, call.index, true) : "";
  const bool gradient_listed = is_listed(gradient, true, config_.level == Level::kL2);
  call.lists_child_gradients = gradient_listed && passes_down;
  call.wants_gradient = (gradient_listed && at_level && config_.data_mode.backward) ||
                        std::ranges::count(scope, gradient) > 0;
}

void Selection::leave(const Call& call) {
  if (scope_ == Scope::kOpen && call.record.name == config_.scope.back()) scope_ = Scope::kPast;
}

std::vector<std::string> Selection::unmatched(std::span<const std::string_view> stems) const {
  std::vector<std::string> found;
  if (config_.level == Level::kDebug) return found;
  const auto check = [&](std::string_view key, const std::vector<std::string>& patterns) {
    for (const std::string& pattern : patterns) {
      if (matched_.contains(pattern)) continue;
      const std::string_view nearest = nearest_word(pattern, stems);
      found.push_back(
          fmt::format(R"("{}" in "{}" matches no record of level {}{})", pattern, key,
                      level_name(config_.level),
                      pattern.starts_with(nearest) ? "" : did_you_mean(pattern, stems)));
    }
  };
  check("list", config_.list);
  check("tensor_list", config_.tensor_list);
  if (!config_.scope.empty() && scope_ == Scope::kAhead) {
    found.push_back(fmt::format(R"("scope" never began: no record has the full name "{}")",
                                config_.scope.front()));
  } else if (scope_ == Scope::kOpen) {
    found.push_back(fmt::format(R"("scope" never ended: no later record has the full name "{}")",
                                config_.scope.back()));
  }
  return found;
}

}  // namespace tensorprobe
