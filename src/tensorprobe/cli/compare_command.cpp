#include "tensorprobe/cli/compare_command.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/capture/setting.h"
#include "tensorprobe/cli/layout_flags.h"
#include "tensorprobe/report/crew_results.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

void read_compare_json(const Path& path, CompareRequest& request, bool needs_golden) {
  constexpr std::array<std::string_view, 10> kKeys{
      "npu_path",        "bench_path",           "stack_path", "npu_json_path", "bench_json_path",
      "stack_json_path", "is_print_compare_log", "rank_id",    "step_id",       "parallel_merge"};
  const Json settings = read_settings(path).values;
  read_parallel_merge(settings["parallel_merge"], path.string(), request.criteria.layouts);
  for (const auto& [key, value] : settings.members()) {
    if (std::ranges::count(kKeys, key) > 0) continue;
    warn(harmless(
        fmt::format("{}: unknown key \"{}\"{}", path.string(), key, did_you_mean(key, kKeys))));
  }
  const auto path_of = [&](const std::string& side, bool is_needed) {
    const Json& value =
        settings[settings[side + "_path"].is_null() ? side + "_json_path" : side + "_path"];
    if (value.text().empty() && (is_needed || (!value.is_null() && value.string() == nullptr))) {
      fail("{}: \"{}_path\" must be a path", path.string(), side);
    }
    return value.text();
  };
  request.target = path_of("npu", true);
  request.golden = path_of("bench", needs_golden);
  request.criteria.stack_file = path_of("stack", false);
  for (const auto& [key, numbers] : {std::pair("step_id", &request.criteria.steps),
                                     std::pair("rank_id", &request.criteria.ranks)}) {
    const Setting setting{path.native(), key, settings[key]};
    if (!setting.value.is_null() && setting.value.array() == nullptr)
      setting.refuse("a list of numbers");
    for (const Json& item : setting.value.items())
      numbers->push_back(Setting{setting.origin, key, item}.whole(0, INT64_MAX));
  }
}

Comparison run_compare(const CompareRequest& request) {
  Crew alone;
  return run_compare(request, alone);
}

Comparison run_compare(const CompareRequest& request, Crew& crew) {
  const Outputs& outputs = request.outputs;
  ResultFiles files(outputs, crew.is_launched());
  ReportPage page(outputs.folder, crew.is_leader() ? outputs.report_megabytes : 0);
  CrewResults shared(crew, outputs, files);
  Comparison comparison;
  {
    ProgressLine progress("comparing", stderr);
    const CompareHooks hooks{.on_start =
                                 [&](const Pairing& pairing) {
                                   files.start(pairing);
                                   if (crew.is_launched()) shared.start(pairing);
                                   for (const LocationPair& places : pairing.pairs)
                                     page.expect(places.target);
                                 },
                             .on_first = std::bind_front(&ResultFiles::begin_with, &files),
                             .on_pair =
                                 [&](const StepPair& pair) {
                                   files.add(pair);
                                   page.add(pair);
                                 },
                             .on_progress =
                                 [&](double done) {
                                   if (crew.is_leader()) progress.update(done);
                                 },
                             .on_pair_to_keep = std::bind_front(&CrewResults::keep, &shared),
                             .is_kept = std::bind_front(&CrewResults::recall, &shared)};
    comparison =
        compare_runs(crew, outputs.folder, request.target, request.golden, request.criteria, hooks);
  }
  if (crew.is_launched()) shared.gather(comparison.findings, files, page);
  if (!crew.is_leader()) return comparison;

  std::vector<Path> written = files.finish(comparison);
  if (comparison.recalled > 0) {
    warn(fmt::format("reused finished work for {} of {} steps and ranks", comparison.recalled,
                     comparison.cases));
  }
  fmt::print(stderr, "{}", terminal_problems(comparison));
  fmt::print("{}", terminal_answer(comparison));
  const std::string left_out = page.write(
      page::answer_of(comparison, request.target, request.golden, request.criteria.mappings),
      written);
  const bool is_spread = crew.count() > 1 && comparison.coverage.steps > 0;
  fmt::print("{}{}{}", describe_files(written, left_out),
             is_spread ? fmt::format("Each {}'s table is on the node that judged it.\n",
                                     comparison.is_merged ? "step" : "rank")
                       : "",
             terminal_next_step(comparison));
  return comparison;
}

ExitStatus exit_status(const Comparison& comparison) {
  if (comparison.verdict == Verdict::kInconclusive) return kCouldNotJudge;
  return comparison.verdict == Verdict::kDiverged ? kSomethingFound : kNothingFound;
}

}  // namespace tensorprobe
