#include "tensorprobe/report/terminal.h"

#include <fmt/format.h>

#include <cmath>
#include <span>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/report/compare_next_step.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

// "a, b, c, ...".
std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 2;
  const auto shown = std::span(names).first(std::min(kShown, names.size()));
  return fmt::format("{}{}", fmt::join(shown, ", "), names.size() > kShown ? ", ..." : "");
}

std::string describe_spread(const Finding& finding) {
  std::string out;
  const Repeats& repeats = finding.repeats;
  if (repeats.places > 0) {
    out += field("also", fmt::format("in {}: {}", counted(repeats.places, "other place"),
                                     first_few(repeats.modules)));
  }
  if (repeats.ranks.size() > 1) {
    out += field(out.empty() ? "also" : "",
                 "on " + counted(std::ssize(repeats.ranks) - 1, "other rank"));
  }
  const Consequences& consequences = finding.consequences;
  if (consequences.records == 0) return out;
  std::string reach = counted(consequences.records, "record");
  if (consequences.ranks.size() > 1)
    reach += " on " + counted(std::ssize(consequences.ranks), "rank");
  if (consequences.last_step > finding.step)
    reach += fmt::format(" up to step {}", consequences.last_step);
  if (!consequences.modules.empty()) reach += ", first in " + consequences.modules.front();
  return out + field("affects", reach);
}

std::string describe_cause(const Finding& finding) {
  const auto error = [](double value) {
    return std::isinf(value) ? "NaN or Inf" : error_text(value);
  };
  return describe_finding(finding) +
         field("error",
               fmt::format("{} in, {} out (noise would explain {})", error(finding.error_in),
                           error(finding.error_out), error(finding.allowed))) +
         describe_spread(finding);
}

std::string describe_findings(const std::vector<Finding>& findings) {
  const Finding& first = findings.front();
  std::string out = paragraph(first.module.empty() ? "diverged at " + first.name
                                                   : "diverged in module " + first.module);
  return out + "\n" + describe_cause(first) + describe_other_findings(findings);
}

}  // namespace

std::string describe_coverage(const Coverage& coverage) {
  std::vector<std::string_view> methods;
  for (const Method method :
       {Method::kTensors, Method::kSketch, Method::kStatistics, Method::kChecksums}) {
    if (coverage.by_method[static_cast<size_t>(method)] > 0) methods.push_back(method_name(method));
  }
  std::string text =
      fmt::format("Compared {} in {} on {}{}{}.", counted(coverage.compared, "record"),
                  counted(coverage.steps, "step"), counted(coverage.ranks, "rank"),
                  methods.empty() ? "" : ", by ", fmt::join(methods, " and "));
  if (coverage.target_only + coverage.golden_only > 0) {
    text += fmt::format(" Unmatched: {} in the target, {} in the golden run.", coverage.target_only,
                        coverage.golden_only);
  }
  return text;
}

std::string terminal_answer(const Comparison& comparison) {
  std::string out;
  switch (comparison.verdict) {
    case Verdict::kIdentical:
      out = "identical: every recorded value is the same in both runs\n";
      break;
    case Verdict::kWithinNoise:
      out = "within_noise: no difference is larger than rounding explains\n";
      break;
    case Verdict::kDiverged:
      out = describe_findings(comparison.findings) + "\n";
      break;
    case Verdict::kInconclusive:
      out = "inconclusive: no cause was found, but not all could be checked\n";
      break;
  }
  if (comparison.coverage.steps > 0) out += paragraph(describe_coverage(comparison.coverage));
  if (comparison.verdict == Verdict::kWithinNoise && comparison.coverage.unchecked > 0) {
    out += paragraph(fmt::format("Unchecked, for lack of values or for too much noise: {}.",
                                 counted(comparison.coverage.unchecked, "result")));
  }
  for (const std::string& note : comparison.notes) out += paragraph(note);
  return out;
}

std::string terminal_next_step(const Comparison& comparison) {
  const std::optional<NextStep> next = next_step(comparison);
  if (!next) return {};
  std::string out = describe_next_step(next->purpose, next->command);
  if (!next->config.is_null())
    out += "or with this config.json:\n  " + harmless(compact_json(next->config)) + "\n";
  return out;
}

std::string terminal_problems(const Comparison& comparison) {
  return describe_problems(comparison.problems);
}

}  // namespace tensorprobe
