#include "tensorprobe/report/trend_answer.h"

#include <fmt/format.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

using namespace trend;

constexpr size_t kMostOthers = 5;

std::string_view phase_of(Kind kind) {
  if (kind == Kind::kFirstMoment || kind == Kind::kSecondMoment) return "optimizer";
  constexpr std::array<std::string_view, 5> kPhases{"input", "forward", "backward", "backward",
                                                    "optimizer"};
  return kPhases[static_cast<size_t>(traits(kind).stage)];
}

// With two runs, the one that an anomaly is of.
std::string_view run_of(const Trend& trend, const TrendFinding& finding) {
  if (trend.runs.size() == 1 || !finding.run) return "";
  return *finding.run == 0 ? "target" : "golden";
}

std::string title_of(const TrendFinding& finding) {
  static const std::map<std::string_view, std::string_view> titles{
      {"nan_or_inf", "NaN or Inf"},           {"spike", "a spike"},
      {"vanishing", "a vanishing gradient"},  {"stalled", "a parameter that stopped updating"},
      {"drift", "replicas that drift apart"}, {"turbulence", "turbulence"},
      {"limit", "a figure beyond its limit"}, {"parting", "the runs part"},
      {"signs", "the gradients' signs part"}};
  return std::string(titles.at(finding.kind));
}

std::string time_of(const Trend& trend, const TrendFinding& finding) {
  const Anomaly& first = finding.episode.first;
  std::string text = fmt::format("step {}", first.step);
  if (first.micro_step > 0) text += fmt::format(", micro-step {}", first.micro_step);
  text += fmt::format(", rank {}", first.rank);
  const std::string_view run = run_of(trend, finding);
  return run.empty() ? text : fmt::format("{}, {} run", text, run);
}

// What came with it. Empty if nothing did.
std::string sequel_of(const Episode& episode) {
  constexpr size_t kMostNamed = 3;
  if (episode.followers == 0) return "";
  std::string text = fmt::format("{} more", episode.followers);
  if (episode.last_step > episode.first.step)
    text += fmt::format(" up to step {}", episode.last_step);
  if (episode.ranks.size() > 1) text += fmt::format(" on {} ranks", episode.ranks.size());
  const auto named = std::span(episode.others).first(std::min(episode.others.size(), kMostNamed));
  return named.empty() ? text : fmt::format("{}, first in {}", text, fmt::join(named, ", "));
}

std::string describe_findings(const Trend& trend) {
  const TrendFinding& finding = trend.findings.front();
  const Anomaly& first = finding.episode.first;
  const std::string module = module_of(first.series);
  std::string out = paragraph(
      fmt::format("{}: {} in step {}, at {}", verdict_name(trend.verdict), title_of(finding),
                  first.step, module.empty() ? subject_of(first.series) : first.series.name));
  out += "\n" + paragraph(first.message, "  ") + "\n";
  out +=
      field("series", fmt::format("{}  ({})", first.series.name, traits(first.series.kind).name));
  out += field("module", module.empty() ? "(top level)" : module);
  out += field("when", fmt::format("{}, {}", phase_of(first.series.kind), time_of(trend, finding)));
  if (finding.episode.followers > 0) out += field("with it", sequel_of(finding.episode));
  if (trend.findings.size() > 1) out += "\nOther findings, in order:\n";
  for (size_t at = 1; at < trend.findings.size() && at <= kMostOthers; ++at) {
    const TrendFinding& other = trend.findings[at];
    out +=
        paragraph(fmt::format("{}: {}", time_of(trend, other), other.episode.first.message), "  ");
  }
  if (trend.findings.size() > kMostOthers + 1)
    out += fmt::format("  and {} more\n", trend.findings.size() - kMostOthers - 1);
  return out + "\n";
}

Json to_json(const Trend& trend, const TrendFinding& finding) {
  const Episode& episode = finding.episode;
  const Anomaly& first = episode.first;
  const std::string_view run = run_of(trend, finding);
  return Json::Object{
      {"kind", finding.kind},
      {"name", first.series.name},
      {"module", module_of(first.series)},
      {"phase", phase_of(first.series.kind)},
      {"step", first.step},
      {"rank", first.rank},
      {"source", ""},
      {"message", first.message},
      {"title", title_of(finding)},
      {"series", traits(first.series.kind).name},
      {"chunk", first.series.chunk},
      {"micro_step", first.micro_step == kWholeStep ? Json() : Json(first.micro_step)},
      {"run", run.empty() ? Json() : Json(run)},
      {"consequences",
       Json::Object{{"anomalies", episode.followers},
                    {"last_step", episode.last_step},
                    {"ranks", Json::Array(episode.ranks.begin(), episode.ranks.end())},
                    {"names", Json::Array(episode.others.begin(), episode.others.end())}}}};
}

}  // namespace

std::string next_command(const Trend& trend) {
  if (trend.findings.empty()) return "";
  return fmt::format("tensorprobe run --step {} -- COMMAND",
                     trend.findings.front().episode.first.step);
}

std::string describe_coverage(const Trend& trend) {
  std::vector<std::string> extents;
  extents.reserve(trend.runs.size());
  for (const RunFacts& run : trend.runs) {
    extents.push_back(
        fmt::format("{}{} on {}", counted(run.steps, "step"),
                    run.steps > 1 ? fmt::format(" ({} to {})", run.first_step, run.last_step) : "",
                    counted(run.ranks.size(), "rank")));
  }
  if (extents.size() == 2 && extents[0] == extents[1]) extents.back() = "";
  return fmt::format("Read {} series in {}{}.", trend.series, extents[0],
                     extents.size() == 1 ? ""
                     : extents[1].empty()
                         ? " of each run"
                         : " of the target, and " + extents[1] + " of the golden run");
}

std::string terminal_answer(const Trend& trend) {
  std::string out;
  if (!trend.findings.empty()) {
    out = describe_findings(trend);
  } else if (trend.verdict == Verdict::kClean) {
    out = "clean: no anomaly was found\n";
  } else if (trend.verdict == Verdict::kWithinNoise) {
    out = "within noise: the runs do not part, and neither has an anomaly\n";
  } else {
    out = "inconclusive: nothing was found, but not all could be checked\n";
  }
  if (trend.series > 0) out += paragraph(describe_coverage(trend));
  for (const std::string& note : trend.notes) out += paragraph(note);
  return out;
}

Json summary_of(const Trend& trend) {
  Json::Array findings;
  for (const TrendFinding& finding : trend.findings) findings.push_back(to_json(trend, finding));
  Json::Array runs;
  for (const RunFacts& run : trend.runs) {
    runs.emplace_back(Json::Object{{"path", run.name},
                                   {"steps", run.steps},
                                   {"ranks", Json::Array(run.ranks.begin(), run.ranks.end())}});
  }
  Json::Array tables;
  for (const Path& table : trend.similarities) tables.emplace_back(table.string());
  const std::vector<std::string>& problems = trend.problems.texts();
  return Json::Object{{"schema", 1},
                      {"verdict", verdict_name(trend.verdict)},
                      {"coverage", Json::Object{{"compared", trend.compared},
                                                {"target_only", trend.target_only},
                                                {"golden_only", trend.golden_only},
                                                {"unreadable", trend.problems.count()}}},
                      {"findings", std::move(findings)},
                      {"runs", std::move(runs)},
                      {"similarities", std::move(tables)},
                      {"problems", Json::Array(problems.begin(), problems.end())},
                      {"notes", Json::Array(trend.notes.begin(), trend.notes.end())},
                      {"next", trend.findings.empty() ? Json() : Json(next_command(trend))}};
}

}  // namespace tensorprobe
