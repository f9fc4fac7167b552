#include "tensorprobe/report/terminal.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/explain.h"

namespace tensorprobe {
namespace {

constexpr size_t kWidth = 96;
constexpr size_t kMostOtherCauses = 3;
constexpr size_t kMostProblems = 5;

std::string harmless(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return static_cast<uint8_t>(letter) < ' ' || letter == '\x7F'; },
      '?');
  return text;
}

std::string paragraph(const std::string& text, std::string_view indent = "") {
  const std::string safe = harmless(text);
  std::string out;
  for (std::string_view rest = safe; !rest.empty();) {
    size_t length = rest.size();
    if (length + indent.size() > kWidth) {
      length = std::min(rest.rfind(' ', kWidth - indent.size()), length);
    }
    out.append(indent).append(rest.substr(0, length)) += '\n';
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return out;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_cause(const Finding& finding) {
  std::string out = paragraph(finding.message, "  ") + "\n";
  const auto field = [&](std::string_view label, const std::string& value) {
    out += fmt::format("  {:<10}{}\n", label, harmless(value));
  };
  const auto error = [](double value) {
    return std::isinf(value) ? "NaN or Inf" : error_text(value);
  };
  field("operator", fmt::format("{}  ({})", finding.op, finding.name));
  field("module", finding.module.empty() ? "(top level)" : finding.module);
  field("when",
        fmt::format("{}, step {}, rank {}", phase_name(finding.phase), finding.step, finding.rank));
  const SourceLine& source = finding.source;
  field("source", source.file.empty()
                      ? "(not recorded)"
                      : fmt::format("{}:{} in {}", source.file, source.line, source.function));
  if (!source.code.empty()) field("", source.code);
  field("error", fmt::format("{} in, {} out (noise would explain {})", error(finding.error_in),
                             error(finding.error_out), error(finding.allowed)));
  return out;
}

std::string describe_findings(const std::vector<Finding>& findings) {
  const Finding& first = findings.front();
  std::string out = paragraph(first.module.empty() ? "diverged at " + first.name
                                                   : "diverged in module " + first.module);
  out += "\n" + describe_cause(first);
  if (findings.size() > 1) out += "\nOther causes, independent of that one:\n";
  for (size_t at = 1; at < findings.size() && at <= kMostOtherCauses; ++at) {
    const Finding& other = findings[at];
    out += paragraph(fmt::format("{} (rank {}, {}): {}", other.name, other.rank,
                                 short_location(other.source), other.message),
                     "  ");
  }
  if (findings.size() > kMostOtherCauses + 1) {
    out += fmt::format("  and {} more\n", findings.size() - kMostOtherCauses - 1);
  }
  return out;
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
  const std::vector<std::string>& problems = comparison.problems;
  std::string out;
  for (size_t at = 0; at < std::min(problems.size(), kMostProblems); ++at) {
    out += fmt::format("tensorprobe: {}\n", harmless(problems[at]));
  }
  if (problems.size() > kMostProblems) {
    out += fmt::format("tensorprobe: and {} more, listed in summary.json\n",
                       problems.size() - kMostProblems);
  }
  return out;
}

}  // namespace tensorprobe
