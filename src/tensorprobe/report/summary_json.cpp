#include "tensorprobe/report/summary_json.h"

#include <cmath>

namespace tensorprobe {
namespace {

Json finite(double value) { return std::isfinite(value) ? Json(value) : Json(); }

Json to_json(const Finding& finding) {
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
                      {"message", finding.message},
                      {"error_in", finite(finding.error_in)},
                      {"error_out", finite(finding.error_out)},
                      {"error_allowed", finite(finding.allowed)}};
}

Json to_json(const Coverage& coverage) {
  return Json::Object{{"compared", coverage.compared},
                      {"target_only", coverage.target_only},
                      {"golden_only", coverage.golden_only},
                      {"unreadable", coverage.unreadable}};
}

Json evidence(const Coverage& coverage) {
  Json::Object counts;
  for (const Method method : {Method::kTensors, Method::kSketch, Method::kStatistics}) {
    counts.emplace_back(method_name(method), coverage.by_method[static_cast<size_t>(method)]);
  }
  counts.emplace_back("unchecked", coverage.unchecked);
  return counts;
}

}  // namespace

void write_summary(const Path& path, const Comparison& comparison) {
  Json::Array findings;
  for (const Finding& finding : comparison.findings) findings.push_back(to_json(finding));
  const auto texts = [](const auto& list) { return Json::Array(list.begin(), list.end()); };
  AtomicFile file(path);
  file.write(indented_json(Json::Object{{"schema", 1},
                                        {"verdict", verdict_name(comparison.verdict)},
                                        {"coverage", to_json(comparison.coverage)},
                                        {"findings", std::move(findings)},
                                        {"evidence", evidence(comparison.coverage)},
                                        {"problems", texts(comparison.problems)},
                                        {"notes", texts(comparison.notes)}}));
  file.commit();
}

}  // namespace tensorprobe
