#include "tensorprobe/cli/compare_command.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/capture/setting.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

void read_compare_json(const Path& path, CompareRequest& request, bool needs_golden) {
  constexpr std::array<std::string_view, 9> kKeys{
      "npu_path",        "bench_path",           "stack_path", "npu_json_path", "bench_json_path",
      "stack_json_path", "is_print_compare_log", "rank_id",    "step_id"};
  const Json settings = read_settings(path).values;
  if (!needs_golden && !settings["parallel_merge"].is_null())
    fail("{}: \"parallel_merge\" is not supported: ranks are shown one by one", path.string());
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
  ResultFiles files(request.outputs);
  ReportPage page(request.outputs.folder, request.outputs.report_megabytes);
  Comparison comparison;
  {
    ProgressLine progress("comparing", stderr);
    const auto start = [&](const Pairing& pairing) {
      files.start(pairing);
      for (const LocationPair& places : pairing.pairs) page.expect(places.target);
    };
    const auto add = [&](const StepPair& pair) {
      files.add(pair);
      page.add(pair);
    };
    comparison = compare_runs(request.target, request.golden, request.criteria,
                              {start, add, [&](double done) { progress.update(done); }});
  }
  std::vector<Path> written = files.finish(comparison);
  fmt::print(stderr, "{}", terminal_problems(comparison));
  fmt::print("{}", terminal_answer(comparison));
  const std::string left_out = page.write(
      page::answer_of(comparison, request.target, request.golden, request.criteria.mappings),
      written);
  fmt::print("{}{}", describe_files(written, left_out), terminal_next_step(comparison));
  return comparison;
}

ExitStatus exit_status(const Comparison& comparison) {
  if (comparison.verdict == Verdict::kInconclusive) return kCouldNotJudge;
  return comparison.verdict == Verdict::kDiverged ? kSomethingFound : kNothingFound;
}

}  // namespace tensorprobe
