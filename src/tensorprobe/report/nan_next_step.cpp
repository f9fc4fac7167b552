#include "tensorprobe/report/nan_next_step.h"

#include <fmt/core.h>

#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

std::string record_command(const Path& output, const std::string& options) {
  return fmt::format("tensorprobe run -o {} {} -- COMMAND", shell_word((output / "next").string()),
                     options);
}

NextStep save_tensors(const Finding& finding, const std::string& forward, const Path& output) {
  std::vector<std::string> names{finding.name};
  if (!forward.empty()) names.insert(names.begin(), forward);
  return {"save the tensors of that record",
          record_command(output, options_to_save(finding, names))};
}

NextStep after_birth(const NanSearch& search, const Path& output) {
  const Finding& finding = search.births.front().finding;
  const Taint& taint = search.births.front().way.front();
  const bool is_older = taint.maker == Maker::kWeights || taint.maker == Maker::kOptimizerState;
  if (is_older && finding.step > 0 && finding.step == search.first_step) {
    return {"it is older than the recording, so record the steps before, and search those",
            record_command(output, fmt::format("--level L0 --step 0-{}", finding.step))};
  }
  if (taint.maker == Maker::kAbsentRank) {
    return {"record that step on all ranks, and search it",
            record_command(output, fmt::format("--step {}", finding.step))};
  }
  const bool is_in_code = finding.kind == FindingKind::kNanOrInf;
  if (!search.shows_calls && is_in_code) {
    return {"record the calls of that step, and search it to find the line",
            record_command(output, fmt::format("--level mix --step {}", finding.step))};
  }
  if (taint.saved.empty()) return save_tensors(finding, taint.site.forward(), output);
  std::string command =
      fmt::format("python -c 'import sys, {0}; [print({0}.load(f)) for f in sys.argv[1:]]'",
                  Path(taint.saved[0].target.file).extension() == ".npy" ? "numpy" : "torch");
  for (const Exhibit& saved : taint.saved) command += " " + shell_word(saved.target.file);
  return {"look at the tensors that went in", std::move(command)};
}

}  // namespace

NextStep next_step(const NanSearch& search, const Path& output) {
  if (!search.births.empty()) return after_birth(search, output);
  if (!search.wrong_deliveries.empty()) {
    return save_tensors(search.wrong_deliveries.front(), "", output);
  }
  return {search.verdict == NanVerdict::kClean
              ? "if the run fails in a step that is not recorded, record all, and search those"
              : "record all ranks and steps afresh, and search those",
          record_command(output, "--level L0")};
}

}  // namespace tensorprobe
