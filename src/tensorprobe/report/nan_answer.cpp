#include "tensorprobe/report/nan_answer.h"

#include <fmt/format.h>

#include <array>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/nan/rank_list.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

std::string_view harm_words(Harm harm) {
  constexpr std::array<std::string_view, 6> kWords{
      "the loss",           "an updated parameter",       "the gradients",
      "the model's output", "state that outlasts a step", "the last result that is recorded"};
  return kWords[static_cast<size_t>(harm)];
}

// The ends of the way, and where it changes its rank, step or phase, or turns into NaN.
bool is_landmark(const std::vector<Taint>& way, size_t at) {
  if (at <= 1 || at + 1 == way.size()) return true;
  const Site& site = way[at].site;
  const Site& before = way[at - 1].site;
  return site.rank != before.rank || site.rank != way[at + 1].site.rank ||
         site.step != before.step || site.phase != before.phase ||
         way[at].values.has_nan != way[at - 1].values.has_nan;
}

std::string describe_way(const Birth& birth) {
  if (birth.way.size() == 1) return "";
  std::string out = fmt::format("\nIts way to {}:\n", harm_words(birth.harm));
  const Site& first = birth.way.front().site;
  size_t skipped = 0;
  for (size_t at = 0; at < birth.way.size(); ++at) {
    if (!is_landmark(birth.way, at)) {
      ++skipped;
      continue;
    }
    if (skipped > 0) out += fmt::format("  ... {} more\n", std::exchange(skipped, 0));
    const Site& site = birth.way[at].site;
    std::string line = site.name();
    if (!site.module().empty() && line.find(site.module()) == std::string::npos) {
      line += " in " + site.module();
    }
    if (site.rank != first.rank) line += fmt::format(", rank {}", site.rank);
    if (site.step != first.step) line += fmt::format(", step {}", site.step);
    out += fmt::format("  {}: {}\n", harmless(line), birth.way[at].values.text());
  }
  return out;
}

std::string describe_findings(const NanSearch& search) {
  const std::vector<Finding> findings = search.findings();
  const Finding& first = findings.front();
  const std::string place = first.module.empty() ? "at " + first.name : "in module " + first.module;
  if (search.births.empty()) {
    return paragraph("found: a wrong result of communication " + place) + "\n" +
           describe_finding(first) + describe_other_findings(findings);
  }
  const Birth& birth = search.births.front();
  std::string out =
      paragraph(fmt::format("found: {} born {}", birth.way.front().values.word(), place));
  out += "\n" + describe_finding(first);
  if (!birth.also_ranks.empty()) {
    out += field("also on", "rank " + rank_list(birth.also_ranks));
  }
  return out + describe_way(birth) + describe_other_findings(findings);
}

}  // namespace

std::string describe_coverage(const NanCoverage& coverage) {
  std::string text = fmt::format("Searched {} in {} on {}.", counted(coverage.records, "record"),
                                 counted(coverage.steps, "step"), counted(coverage.ranks, "rank"));
  if (coverage.collectives + coverage.unchecked_collectives > 0) {
    text += fmt::format(" Collectives checked: {} of {}.", coverage.collectives,
                        coverage.collectives + coverage.unchecked_collectives);
  }
  return text;
}

std::string terminal_answer(const NanSearch& search) {
  std::string out;
  switch (search.verdict) {
    case NanVerdict::kClean:
      out = "clean: no NaN or Inf reaches a loss, a gradient, a weight or an output\n";
      break;
    case NanVerdict::kFound:
      out = describe_findings(search) + "\n";
      break;
    case NanVerdict::kInconclusive:
      out = "inconclusive: nothing was found, but not all could be checked\n";
      break;
  }
  if (search.coverage.records > 0) out += paragraph(describe_coverage(search.coverage));
  for (const std::string& note : search.notes) out += paragraph(note);
  return out;
}

}  // namespace tensorprobe
