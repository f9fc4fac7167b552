#include "tensorprobe/report/summary_json.h"

#include <cmath>

#include "tensorprobe/report/compare_next_step.h"

namespace tensorprobe {
namespace {

template <typename Range>
Json array_of(const Range& items) {
  return Json::Array(items.begin(), items.end());
}

Json to_json(const Finding& finding) {
  Json::Object members = identity_of(finding);
  members.emplace_back("error_in", finite_or_null(finding.error_in));
  members.emplace_back("error_out", finite_or_null(finding.error_out));
  members.emplace_back("error_allowed", finite_or_null(finding.allowed));
  const Consequences& consequences = finding.consequences;
  members.emplace_back("consequences", Json::Object{{"records", consequences.records},
                                                    {"ranks", array_of(consequences.ranks)},
                                                    {"modules", array_of(consequences.modules)}});
  members.emplace_back("repeats", Json::Object{{"places", finding.repeats.places},
                                               {"ranks", array_of(finding.repeats.ranks)},
                                               {"modules", array_of(finding.repeats.modules)}});
  return members;
}

Json to_json(const Taint& taint) {
  const Site& site = taint.site;
  return Json::Object{{"name", site.name()},
                      {"module", site.module()},
                      {"phase", phase_name(site.phase)},
                      {"step", site.step},
                      {"rank", site.rank},
                      {"source", short_location(site.source())},
                      {"values", taint.values.text()}};
}

Json to_json(const Birth& birth) {
  Json::Array way;
  for (const Taint& taint : birth.way) way.push_back(to_json(taint));
  Json::Object members = identity_of(birth.finding);
  members.emplace_back("also_ranks", array_of(birth.also_ranks));
  members.emplace_back("reaches", harm_name(birth.harm));
  members.emplace_back("way", std::move(way));
  return members;
}

Json to_json(const Coverage& coverage) {
  return Json::Object{{"compared", coverage.compared},
                      {"target_only", coverage.target_only},
                      {"golden_only", coverage.golden_only},
                      {"unreadable", coverage.unreadable}};
}

Json evidence(const Coverage& coverage) {
  Json::Object counts;
  for (const Method method :
       {Method::kTensors, Method::kSketch, Method::kStatistics, Method::kChecksums}) {
    counts.emplace_back(method_name(method), coverage.by_method[static_cast<size_t>(method)]);
  }
  counts.emplace_back("unchecked", coverage.unchecked);
  return counts;
}

}  // namespace

Json finite_or_null(double value) { return std::isfinite(value) ? Json(value) : Json(); }

Json::Object identity_of(const Finding& finding) {
  return Json::Object{{"kind", kind_name(finding.kind)},
                      {"name", finding.name},
                      {"operator", finding.op},
                      {"module", finding.module},
                      {"phase", phase_name(finding.phase)},
                      {"step", finding.step},
                      {"rank", finding.rank},
                      {"source", short_location(finding.source)},
                      {"file", finding.source.file},
                      {"code", finding.source.code},
                      {"message", finding.message}};
}

Json summary_of(const Comparison& comparison) {
  Json::Array findings;
  for (const Finding& finding : comparison.findings) findings.push_back(to_json(finding));
  const std::optional<NextStep> next = next_step(comparison);
  return Json::Object{{"schema", 1},
                      {"verdict", verdict_name(comparison.verdict)},
                      {"coverage", to_json(comparison.coverage)},
                      {"findings", std::move(findings)},
                      {"evidence", evidence(comparison.coverage)},
                      {"problems", array_of(comparison.problems)},
                      {"notes", array_of(comparison.notes)},
                      {"next", next ? Json(next->command) : Json()},
                      {"next_config", next ? next->config : Json()}};
}

Json summary_of(const NanSearch& search, const std::string& next_command) {
  Json::Array findings;
  for (const Birth& birth : search.births) findings.push_back(to_json(birth));
  for (const Finding& finding : search.wrong_deliveries)
    findings.emplace_back(identity_of(finding));
  const NanCoverage& seen = search.coverage;
  return Json::Object{
      {"schema", 1},
      {"verdict", verdict_name(search.verdict)},
      {"coverage", to_json(Coverage{.compared = seen.records, .unreadable = seen.unreadable})},
      {"findings", std::move(findings)},
      {"evidence", Json::Object{{"tensors", seen.tensors},
                                {"unread_tensors", seen.unread_tensors},
                                {"collectives", seen.collectives},
                                {"unchecked_collectives", seen.unchecked_collectives}}},
      {"problems", array_of(search.problems)},
      {"notes", array_of(search.notes)},
      {"next", next_command}};
}

}  // namespace tensorprobe
