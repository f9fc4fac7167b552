#include "tensorprobe/cli/find_nan_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/nan_answer.h"
#include "tensorprobe/report/nan_next_step.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

NanSearch search_into(ReportPage& page, const Path& dump, bool reads_all) {
  ProgressLine progress(reads_all ? "reading" : "searching", stderr);
  const auto start = [&](const Layout& layout) {
    for (const Location& location : layout.locations) page.expect(location);
  };
  const auto add = [&](const Graph& graph, const Location& location) { page.add(graph, location); };
  return search_for_nan(dump, {start, add, [&](double done) { progress.update(done); }, reads_all});
}

}  // namespace

ExitStatus run_find_nan(const SearchRequest& request, bool writes_anomalies) {
  const auto& [dump, output, megabytes] = request;
  std::vector<Path> written{output / "summary.json"};
  make_folders(output);
  ReportPage page(output, megabytes);
  const NanSearch search = search_into(page, dump, false);
  const NextStep next = next_step(search, output);
  if (writes_anomalies && search.verdict == NanVerdict::kFound) {
    written.push_back(write_anomalies(output, search.findings(), find_layout(dump).locations));
  }
  write_file(written.front(), indented_json(summary_of(search, next.command)));
  fmt::print(stderr, "{}", describe_problems(search.problems));
  fmt::print("{}", terminal_answer(search));
  const std::string left_out = page.write(page::answer_of(search, dump, next, "find-nan"), written);
  fmt::print("{}{}", describe_files(written, left_out),
             describe_next_step(next.purpose, next.command));
  if (search.verdict == NanVerdict::kInconclusive) return kCouldNotJudge;
  return search.verdict == NanVerdict::kFound ? kSomethingFound : kNothingFound;
}

ExitStatus run_report(const SearchRequest& request) {
  const auto& [dump, output, megabytes] = request;
  if (megabytes == 0) fail("--report-size 0 leaves report nothing to write");
  // A path that is no recording must not cost the user an earlier report.
  find_layout(dump);
  ReportPage page(output, megabytes);
  const NanSearch search = search_into(page, dump, true);
  const bool is_whole = search.coverage.unreadable == 0;
  if (!is_whole) fmt::print(stderr, "{}", describe_problems(search.problems));
  std::vector<Path> written;
  const std::string left_out =
      page.write(page::answer_of(search, dump, next_step(search, output), "report"), written);
  fmt::print("Wrote {}\n", harmless(written.front().string()));
  if (!left_out.empty()) fmt::print("{}", paragraph(left_out));
  return is_whole ? kNothingFound : kCouldNotJudge;
}

}  // namespace tensorprobe
