#include "tensorprobe/cli/find_nan_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cli/crew_command.h"
#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/nan_answer.h"
#include "tensorprobe/report/nan_crew_files.h"
#include "tensorprobe/report/nan_next_step.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

NanSearch search_into(ReportPage& page, const Path& dump) {
  ProgressLine progress("searching", stderr);
  const auto start = [&](const Layout& layout) {
    for (const Location& location : layout.locations) page.expect(location);
  };
  const auto add = [&](const Graph& graph, const Location& location) { page.add(graph, location); };
  return search_for_nan(dump, {start, add, [&](double done) { progress.update(done); }});
}

// Returns the files that it has written.
std::vector<Path> give_answer(const NanSearch& search, const NextStep& next, const Path& output,
                              const std::optional<Json::Array>& anomalies) {
  std::vector<Path> written{output / "summary.json"};
  if (anomalies) written.push_back(write_anomalies(output, search.findings(), *anomalies));
  write_file(written.front(), indented_json(summary_of(search, next.command)));
  fmt::print(stderr, "{}", describe_problems(search.problems));
  fmt::print("{}", terminal_answer(search));
  return written;
}

ExitStatus close_answer(const NanSearch& search, const NextStep& next,
                        const std::vector<Path>& written, const std::string& left_out) {
  fmt::print("{}{}", describe_files(written, left_out),
             search.coverage.ranks == 0 ? "" : describe_next_step(next.purpose, next.command));
  if (search.verdict == NanVerdict::kInconclusive) return kCouldNotJudge;
  return search.verdict == NanVerdict::kFound ? kSomethingFound : kNothingFound;
}

ExitStatus find_alone(const SearchRequest& request, bool writes_anomalies) {
  const auto& [dump, output, megabytes] = request;
  make_folders(output);
  ReportPage page(output, megabytes);
  const NanSearch search = search_into(page, dump);
  const NextStep next = next_step(search, output);
  std::optional<Json::Array> anomalies;
  if (writes_anomalies && search.verdict == NanVerdict::kFound)
    anomalies = anomaly_entries(search.findings(), find_layout(dump).locations);
  std::vector<Path> written = give_answer(search, next, output, anomalies);
  const std::string left_out = page.write(page::answer_of(search, dump, next, "find-nan"), written);
  return close_answer(search, next, written, left_out);
}

CrewSearch search_together(Crew& crew, const SearchRequest& request) {
  ProgressLine progress("searching", stderr);
  return search_with_crew(crew, request.dump, request.output, [&](double done) {
    if (crew.is_leader()) progress.update(done);
  });
}

ExitStatus find_together(Crew& crew, const SearchRequest& request, bool writes_anomalies) {
  const auto& [dump, output, megabytes] = request;
  crew.agree_on("options", fmt::format("{} --report-size {}", writes_anomalies ? "-i DUMP" : "DUMP",
                                       megabytes));
  const CrewSearch found = search_together(crew, request);
  const NanSearch& search = found.search;
  const NextStep next = next_step(search, output);
  std::optional<Json::Array> anomalies;
  if (writes_anomalies && search.verdict == NanVerdict::kFound)
    anomalies = gather_anomaly_entries(crew, found);
  std::vector<Path> written;
  if (crew.is_leader()) {
    for (const std::string& warning : found.survey.warnings) warn(harmless(warning));
    if (found.reused > 0)
      warn(fmt::format("reused the finished work on {} of {} steps and ranks", found.reused,
                       found.searched));
    written = give_answer(search, next, output, anomalies);
  }
  const std::string left_out = write_crew_page(
      crew, found, page::answer_of(search, dump, next, "find-nan"), output, megabytes, written);
  return crew.is_leader() ? close_answer(search, next, written, left_out) : kNothingFound;
}

}  // namespace

int run_find_nan(const SearchRequest& request, bool writes_anomalies, const Framework& framework) {
  return run_with_crew(framework, "find-nan", request.output, [&](Crew& crew) {
    return crew.is_launched() ? find_together(crew, request, writes_anomalies)
                              : find_alone(request, writes_anomalies);
  });
}

}  // namespace tensorprobe
