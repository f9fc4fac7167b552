#include "tensorprobe/report/compare_next_step.h"

#include <fmt/format.h>

#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

// Each run needs a folder of its own, so the commands leave that to the user.
NextStep record_again(const std::string& purpose, const std::string& options, Json config = {}) {
  return {purpose, fmt::format("tensorprobe run -o DIR {} -- COMMAND", options), std::move(config)};
}

// MindSpore's tensors are NumPy's files.
std::string look_at_pair(const Path& target, const Path& golden) {
  if (target.extension() != ".pt" || golden.extension() != ".pt")
    return fmt::format("tensorprobe show {} {}", shell_word(target), shell_word(golden));
  return fmt::format(
      "python -ic 'import sys, torch; target, golden = map(torch.load, sys.argv[1:]); "
      "print(target - golden if target.is_floating_point() else target != golden)' {} {}",
      shell_word(target), shell_word(golden));
}

NextStep save_tensors(const Finding& finding, const std::string& level) {
  std::vector<std::string> names{finding.name};
  if (!finding.golden_name.empty() && finding.golden_name != finding.name) {
    names.push_back(finding.golden_name);
  }
  const bool is_shared = finding.kind == FindingKind::kCollective;
  const Json::Array ranks = is_shared ? Json::Array{} : Json::Array{finding.rank};
  return record_again(
      "save the tensors of that record in each run, and compare again",
      fmt::format("--level {} {}", level, options_to_save(finding, names)),
      Json::Object{
          {"task", "statistics"},
          {"dump_path", "DIR"},
          {"level", level},
          {"step", Json::Array{finding.step}},
          {"rank", ranks},
          {"statistics", Json::Object{{"tensor_list", Json::Array(names.begin(), names.end())}}}});
}

}  // namespace

std::optional<NextStep> next_step(const Comparison& comparison) {
  if (!comparison.draft_mapping.empty()) {
    return NextStep{
        "many modules have no counterpart, so check this draft of a mapping, and compare again",
        fmt::format("tensorprobe compare {} {} --cell_mapping {}", shell_word(comparison.runs[0]),
                    shell_word(comparison.runs[1]), shell_word(comparison.draft_mapping))};
  }
  if (comparison.findings.empty()) return std::nullopt;
  const Finding& finding = comparison.findings.front();
  if (finding.kind == FindingKind::kRandom) {
    return record_again("rule out chance in each run, and compare again",
                        "--seed 1234 --rm_dropout");
  }
  if (!finding.exhibits.empty() && finding.exhibits[0].golden) {
    const Exhibit& exhibit = finding.exhibits[0];
    return NextStep{"look at the two tensors",
                    look_at_pair(exhibit.target.file, exhibit.golden->file)};
  }
  if (comparison.level == "L0" && finding.kind != FindingKind::kWeights &&
      finding.kind != FindingKind::kInput) {
    return record_again("record the calls of that step in each run, and compare again",
                        fmt::format("--level mix --step {}", finding.step),
                        Json::Object{{"task", "statistics"},
                                     {"dump_path", "DIR"},
                                     {"level", "mix"},
                                     {"step", Json::Array{finding.step}}});
  }
  const std::string level = comparison.level.empty() ? "mix" : comparison.level;
  // Each rank, and each microbatch, has its own name for a record.
  if (comparison.is_merged) {
    return record_again("save the tensors of that step in each run, and compare again",
                        fmt::format("--task tensor --level {} --step {}", level, finding.step),
                        Json::Object{{"task", "tensor"},
                                     {"dump_path", "DIR"},
                                     {"level", level},
                                     {"step", Json::Array{finding.step}}});
  }
  return save_tensors(finding, level);
}

}  // namespace tensorprobe
