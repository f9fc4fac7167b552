#include "tensorprobe/report/terminal.h"

#include <fmt/format.h>

#include <cmath>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

std::string describe_cause(const Finding& finding) {
  const auto error = [](double value) {
    return std::isinf(value) ? "NaN or Inf" : error_text(value);
  };
  return describe_finding(finding) +
         field("error",
               fmt::format("{} in, {} out (noise would explain {})", error(finding.error_in),
                           error(finding.error_out), error(finding.allowed)));
}

std::string describe_findings(const std::vector<Finding>& findings) {
  const Finding& first = findings.front();
  std::string out = paragraph(first.module.empty() ? "diverged at " + first.name
                                                   : "diverged in module " + first.module);
  return out + "\n" + describe_cause(first) + describe_other_findings(findings);
}

std::string describe_coverage(const Coverage& coverage) {
  std::vector<std::string_view> methods;
  for (const Method method : {Method::kTensors, Method::kSketch, Method::kStatistics}) {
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

}  // namespace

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

std::string terminal_problems(const Comparison& comparison) {
  return describe_problems(comparison.problems);
}

}  // namespace tensorprobe
