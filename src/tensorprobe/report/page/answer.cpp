#include "tensorprobe/report/page/answer.h"

#include "tensorprobe/report/compare_next_step.h"
#include "tensorprobe/report/nan_answer.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal.h"

namespace tensorprobe::page {
namespace {

Json::Array pairs_of(const NamePairs& pairs) {
  Json::Array array;
  for (const auto& [from, to] : pairs) array.emplace_back(Json::Array{from, to});
  return array;
}

}  // namespace

Answer answer_of(const Comparison& comparison, const Path& target, const Path& golden,
                 const Mappings& mappings) {
  Answer answer{"compare",
                {target, golden},
                summary_of(comparison),
                terminal_answer(comparison),
                describe_coverage(comparison.coverage),
                next_step(comparison)};
  for (const Finding& finding : comparison.findings) answer.findings.push_back({finding});
  answer.is_merged = comparison.is_merged;
  answer.mappings =
      Json::Object{{"data", pairs_of(mappings.rows)}, {"cell", pairs_of(mappings.cells)}};
  return answer;
}

Answer answer_of(const NanSearch& search, const Path& dump, const NextStep& next,
                 std::string command) {
  Answer answer{std::move(command),
                {dump},
                summary_of(search, next.command),
                terminal_answer(search),
                describe_coverage(search.coverage)};
  if (search.verdict == NanVerdict::kFound) answer.next = next;
  for (const Birth& birth : search.births) {
    PageFinding& entry =
        answer.findings.emplace_back(PageFinding{birth.finding, {}, birth.also_ranks});
    for (const Taint& taint : birth.way)
      entry.way.push_back({*taint.site.folder, taint.site.order});
  }
  for (const Finding& finding : search.wrong_deliveries) answer.findings.push_back({finding});
  return answer;
}

}  // namespace tensorprobe::page
