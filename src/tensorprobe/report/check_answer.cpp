#include "tensorprobe/report/check_answer.h"

#include <fmt/format.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostShown = 5;

Finding finding_of(const CheckedCall& call) {
  return {.kind = FindingKind::kOperator,
          .name = call.record_name(),
          .op = call.op,
          .module = call.module,
          .phase = call.is_decided_by_backward() ? Phase::kBackward : Phase::kForward,
          .step = call.step,
          .rank = call.rank,
          .source = call.source,
          .message = call.decisive().message};
}

std::string share_of(const OperatorFinding& finding, const CheckTally& tally) {
  return fmt::format("{} of {}", finding.failures,
                     counted(tally.judged_by_operator.at(finding.first.op), "call"));
}

std::string describe_findings(const CheckTally& tally) {
  const OperatorFinding& first = tally.findings.front();
  std::string out = paragraph(
      fmt::format("inaccurate: {}{}",
                  first.first.is_decided_by_backward() ? "the gradient of " : "", first.first.op));
  out +=
      "\n" + describe_finding(finding_of(first.first)) + field("fails in", share_of(first, tally));
  if (tally.findings.size() > 1) out += "\nOther operators that fail:\n";
  for (size_t at = 1; at < std::min(tally.findings.size(), kMostShown + 1); ++at) {
    const OperatorFinding& other = tally.findings[at];
    out += paragraph(
        fmt::format("{}, first {}", share_of(other, tally), describe_failure(other.first)), "  ");
  }
  if (tally.findings.size() > kMostShown + 1) {
    out += fmt::format("  and {} more\n", tally.findings.size() - kMostShown - 1);
  }
  return out + "\n";
}

std::string describe_coverage(const CheckTally& tally, const std::string& devices) {
  std::vector<std::string> ways;
  const auto add = [&](const std::string& evidence, const std::string& way) {
    if (tally.evidence.contains(evidence))
      ways.push_back(fmt::format("{} {}", tally.evidence.at(evidence), way));
  };
  add("recorded", "by their recorded results");
  add("replayed", "replayed on " + devices);
  add("rebuilt", fmt::format("replayed on {} with inputs rebuilt from statistics", devices));
  std::string text = "Checked " + counted(tally.judged(), "call");
  if (tally.backward_passes > 0)
    text += fmt::format(", {} of them also backward", tally.backward_passes);
  text += fmt::format("{}{}.", ways.empty() ? "" : ": ", fmt::join(ways, ", "));
  if (const int64_t count = tally.count(CheckResult::kLeftOut)) {
    text += fmt::format(" Left out {}; the table says why.", count);
  }
  std::string out = paragraph(text);
  if (tally.unchecked.empty()) return out;
  out +=
      fmt::format("Could not check {}:\n", counted(tally.count(CheckResult::kUnchecked), "call"));
  size_t shown = 0;
  for (const auto& [op, entry] : tally.unchecked) {
    if (shown++ == kMostShown)
      return out + fmt::format("  and {} more operators\n", tally.unchecked.size() - kMostShown);
    out += paragraph(fmt::format("{} of {}. {}", entry.first, op, entry.second), "  ");
  }
  return out;
}

Json to_json(const OperatorFinding& finding) {
  const SideOutcome& side = finding.first.decisive();
  const OutputOutcome* worst = side.worst();
  Json::Object members = identity_of(finding_of(finding.first));
  members.front().second = result_name(side.result);
  members.emplace_back("evidence", side.evidence);
  members.emplace_back("error_out", worst != nullptr ? finite_or_null(worst->error) : Json());
  members.emplace_back("error_allowed", worst != nullptr ? finite_or_null(worst->allowed) : Json());
  members.emplace_back("failures", finding.failures);
  members.emplace_back("records", Json::Array(finding.records.begin(), finding.records.end()));
  return members;
}

}  // namespace

std::string describe_failure(const CheckedCall& call) {
  const std::string line = short_location(call.source);
  return harmless(fmt::format("{} (step {}, rank {}{}{}): {}", call.record_name(), call.step,
                              call.rank, line.empty() ? "" : ", ", line, call.decisive().message));
}

std::string terminal_answer(const CheckTally& tally, const std::string& devices) {
  std::string out;
  switch (tally.verdict()) {
    case CheckVerdict::kAccurate:
      out = "accurate: every checked call passes\n";
      break;
    case CheckVerdict::kInaccurate:
      out = describe_findings(tally);
      break;
    case CheckVerdict::kInconclusive:
      out = "inconclusive: nothing was found, but not all could be checked\n";
      break;
  }
  if (!tally.results.empty()) out += describe_coverage(tally, devices);
  for (size_t at = 0; at < std::min(tally.notes.size(), kMostShown); ++at)
    out += paragraph(tally.notes[at]);
  return out;
}

Json summary_of(const CheckTally& tally, const std::string& next_command) {
  Json::Array findings;
  for (const OperatorFinding& finding : tally.findings) findings.push_back(to_json(finding));
  Json::Object unchecked;
  for (const auto& [op, entry] : tally.unchecked) {
    unchecked.emplace_back(op, Json::Object{{"calls", entry.first}, {"reason", entry.second}});
  }
  const Json::Object coverage{{"compared", tally.judged()},
                              {"target_only", 0},
                              {"golden_only", 0},
                              {"unreadable", tally.count(CheckResult::kUnreadable)},
                              {"backward", tally.backward_passes},
                              {"unchecked", tally.count(CheckResult::kUnchecked)},
                              {"left_out", tally.count(CheckResult::kLeftOut)}};
  return Json::Object{{"schema", 1},
                      {"verdict", verdict_name(tally.verdict())},
                      {"coverage", coverage},
                      {"findings", std::move(findings)},
                      {"evidence", Json::Object(tally.evidence.begin(), tally.evidence.end())},
                      {"unchecked", std::move(unchecked)},
                      {"problems", Json::Array(tally.problems.begin(), tally.problems.end())},
                      {"notes", Json::Array(tally.notes.begin(), tally.notes.end())},
                      {"next", next_command.empty() ? Json() : Json(next_command)}};
}

}  // namespace tensorprobe
