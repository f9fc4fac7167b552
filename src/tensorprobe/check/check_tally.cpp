#include "tensorprobe/check/check_tally.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace tensorprobe {
namespace {

constexpr size_t kMostListed = 100;
constexpr double kMostUnchecked = 0.02;

}  // namespace

std::string_view verdict_name(CheckVerdict verdict) {
  constexpr std::array<std::string_view, 3> kNames{"accurate", "inaccurate", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

void CheckTally::add(const CheckedCall& call) {
  const SideOutcome& side = call.decisive();
  ++results[side.result];
  if (side.result == CheckResult::kUnreadable && problems.size() < kMostListed) {
    problems.push_back(fmt::format("{}: {}", call.record_name(), side.message));
  } else if (side.result == CheckResult::kUnchecked) {
    ++unchecked.try_emplace(call.op, 0, side.message).first->second.first;
  }
  if (side.result > CheckResult::kPassed) return;
  ++judged_by_operator[call.op];
  if (!side.evidence.empty()) ++evidence[side.evidence];
  if (call.outcome.backward && call.outcome.backward->result <= CheckResult::kPassed)
    ++backward_passes;
  if (!is_failure(side.result)) return;
  auto same = std::ranges::find_if(findings, [&](const OperatorFinding& finding) {
    return finding.first.op == call.op && finding.first.decisive().result == side.result &&
           finding.first.is_decided_by_backward() == call.is_decided_by_backward();
  });
  if (same == findings.end()) same = findings.insert(same, {call});
  ++same->failures;
  if (same->records.size() < kMostListed) same->records.push_back(call.record_name());
}

int64_t CheckTally::count(CheckResult result) const {
  return results.contains(result) ? results.at(result) : 0;
}

int64_t CheckTally::judged() const {
  int64_t total = 0;
  for (const auto& [result, calls] : results) total += result <= CheckResult::kPassed ? calls : 0;
  return total;
}

CheckVerdict CheckTally::verdict() const {
  if (!findings.empty()) return CheckVerdict::kInaccurate;
  const auto missed = static_cast<double>(count(CheckResult::kUnchecked));
  const bool is_enough =
      judged() > 0 && missed <= kMostUnchecked * (missed + static_cast<double>(judged()));
  return is_enough && problems.empty() ? CheckVerdict::kAccurate : CheckVerdict::kInconclusive;
}

}  // namespace tensorprobe
