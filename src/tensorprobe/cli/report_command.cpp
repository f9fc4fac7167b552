#include "tensorprobe/cli/report_command.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/compare/merge/merging.h"
#include "tensorprobe/report/nan_next_step.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

NanSearch read_ranks(ReportPage& page, const Path& dump) {
  ProgressLine progress("reading", stderr);
  const auto start = [&](const Layout& layout) {
    for (const Location& location : layout.locations) page.expect(location);
  };
  const auto add = [&](const Graph& graph, const Location& location) { page.add(graph, location); };
  return search_for_nan(dump, {start, add, [&](double done) { progress.update(done); }, true});
}

void move_to_merged(Finding& finding, const Graph& graph, const merge::MergedStep& merged) {
  const auto has_it = [&](const merge::Source& source) {
    return std::ranges::any_of(source.calls, [&](const merge::Source::Call& call) {
      return call.rank == finding.rank && call.name == finding.name;
    });
  };
  const auto found = std::ranges::find_if(merged.sources, has_it);
  finding.place = {graph.trace().folder, static_cast<size_t>(found - merged.sources.begin())};
}

NanSearch read_merged(ReportPage& page, const ReportRequest& request, const Layout& layout) {
  NanSearch search = search_for_nan(request.dump);
  const auto steps = merge::ranks_by_step(layout);
  for (const auto& [step, ranks] : steps) page.expect(ranks[0]);
  for (const auto& [step, ranks] : steps) {
    merge::MergedStep merged;
    const Graph graph = merge::merge_ranks(ranks, request.layouts[0], merged);
    page.add(graph, ranks[0]);
    if (step == steps.begin()->first)
      search.notes.push_back(fmt::format("The {} are merged into one tree.", merged.layout));
    for (Birth& birth : search.births) {
      if (birth.finding.step == step) move_to_merged(birth.finding, graph, merged);
    }
  }
  return search;
}

}  // namespace

ExitStatus run_report(const ReportRequest& request) {
  if (request.report_megabytes == 0) fail("--report-size 0 leaves report nothing to write");
  if (request.layouts[1].is_given()) fail("there is one run, so give one value for each size");
  request.layouts[0].check();
  // A path that is no recording must not cost the user an earlier report.
  const Layout layout = find_layout(request.dump);
  ReportPage page(request.output, request.report_megabytes);
  const bool is_merged = request.merges_ranks || request.layouts[0].is_given();
  const NanSearch search =
      is_merged ? read_merged(page, request, layout) : read_ranks(page, request.dump);
  const bool is_whole = search.coverage.unreadable == 0;
  if (!is_whole) fmt::print(stderr, "{}", describe_problems(search.problems));
  page::Answer answer =
      page::answer_of(search, request.dump, next_step(search, request.output), "report");
  answer.is_merged = is_merged;
  std::vector<Path> written;
  const std::string left_out = page.write(answer, written);
  fmt::print("Wrote {}\n", harmless(written.front().string()));
  if (!left_out.empty()) fmt::print("{}", paragraph(left_out));
  return is_whole ? kNothingFound : kCouldNotJudge;
}

}  // namespace tensorprobe
