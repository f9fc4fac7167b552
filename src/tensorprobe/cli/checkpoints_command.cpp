#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/report/checkpoint_answer.h"
#include "tensorprobe/report/checkpoint_files.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

struct CheckpointFlags {
  checkpoint::Request request;
  std::vector<std::string> pair;  // msprobe's -c.
  Path output = "output";
  Path similarities;
};

// msprobe's -o names its one file. Ours go into a folder of the same name.
void follow_msprobe(CheckpointFlags& flags, bool has_output) {
  flags.request.target = flags.pair[0];
  flags.request.golden = flags.pair[1];
  if (!has_output) flags.output = "ckpt_similarity.json";
  flags.similarities = flags.output / "ckpt_similarity.json";
  if (flags.output.extension() == ".json") {
    flags.similarities = flags.output;
    flags.output.replace_extension();
  }
  if (path_exists(flags.similarities)) {
    fail("{}: it exists already; remove it, or name another with -o", flags.similarities.string());
  }
}

std::string command_with(const checkpoint::Request& request, const Path& mapping) {
  std::string command =
      fmt::format("tensorprobe compare-checkpoints {} {} --mapping {}", shell_word(request.target),
                  shell_word(request.golden), shell_word(mapping));
  for (const std::string& pattern : request.ignored) command += " --ignore " + shell_word(pattern);
  return request.compares_all ? command + " --all" : command;
}

// The user may have corrected the last one, and be using it now.
Path place_for_mapping(const CheckpointFlags& flags) {
  const Path usual = flags.output / "found_mapping.yaml";
  std::error_code error;
  return equivalent(usual, flags.request.mapping, error) ? flags.output / "found_mapping_2.yaml"
                                                         : usual;
}

ExitStatus run_compare_checkpoints(const CheckpointFlags& flags) {
  make_folders(flags.output);
  const checkpoint::Result result = [&] {
    ProgressLine progress("comparing", stderr);
    return compare_checkpoints(flags.request, [&](double done) { progress.update(done); });
  }();
  std::vector<Path> written{flags.output / "summary.json", flags.output / "checkpoint_result.csv"};
  std::string next;
  if (const std::string mapping = mapping_for(result); !mapping.empty()) {
    const Path path = place_for_mapping(flags);
    write_file(path, mapping);
    next = command_with(flags.request, path);
  }
  write_file(written[0], indented_json(summary_of(result, next)));
  write_file(written[1], table_of(result));
  if (!flags.similarities.empty() && result.coverage.compared > 0) {
    write_file(written.emplace_back(flags.similarities), indented_json(similarities_of(result)));
  }
  fmt::print(stderr, "{}", describe_problems(result.problems));
  fmt::print("{}{}", terminal_answer(result), describe_files(written));
  if (!next.empty()) {
    fmt::print("{}",
               describe_next_step("if the new names and layouts are intended, accept them", next));
  }
  if (result.verdict == Verdict::kInconclusive) return kCouldNotJudge;
  return result.verdict == Verdict::kDiverged ? kSomethingFound : kNothingFound;
}

}  // namespace

Command add_compare_checkpoints(CLI::App& app) {
  const auto flags = std::make_shared<CheckpointFlags>();
  checkpoint::Request& request = flags->request;
  CLI::App* command = app.add_subcommand(
      "compare-checkpoints",
      "Say whether two checkpoints hold the same weights, however they are sharded");
  CLI::Option* target = add_path(*command, "TARGET", request.target,
                                 "A .pt, .ckpt or .safetensors file, or a folder of Hugging Face, "
                                 "Megatron or torch.distributed.checkpoint");
  const CLI::Option* golden =
      add_path(*command, "GOLDEN", request.golden, "The checkpoint to hold it against");
  add_output(*command, flags->output);
  add_path(*command, "-m,--mapping", request.mapping,
           "A YAML or JSON file that gives the golden names of the target's tensors");
  command
      ->add_option("--ignore", request.ignored, "Leave out tensors of this name; * is a wildcard")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command->add_flag("--all", request.compares_all,
                    "Also compare the state of optimizers, schedulers and generators");
  command->add_option("-c,--compare", flags->pair, "The two checkpoints; also write msprobe's JSON")
      ->type_name("PATH")
      ->expected(2)
      ->excludes(target);
  return {command, [flags, command, golden] {
            if (!flags->pair.empty()) {
              follow_msprobe(*flags, command->count("-o") > 0);
            } else if (golden->count() == 0) {
              fail("compare-checkpoints needs two checkpoints, TARGET and GOLDEN");
            }
            return run_compare_checkpoints(*flags);
          }};
}

}  // namespace tensorprobe
