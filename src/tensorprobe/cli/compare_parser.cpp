#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/compare_command.h"
#include "tensorprobe/cli/crew_command.h"
#include "tensorprobe/cli/layout_flags.h"
#include "tensorprobe/cli/parsers.h"

namespace tensorprobe {
namespace {

constexpr const char* kMsprobe = "As in msprobe";

// Files are read only after all flags are known, since --strict-paths applies to them.
struct Flags {
  CompareRequest request;
  std::string target;
  std::string golden;
  std::string target_path;
  std::string golden_path;
  std::string input_json;
  std::string stack_path;
  std::array<std::string, 4> mappings;
  std::string mode = "auto";
  bool is_without_advisor = false;
  bool checks_consistency = false;
};

void add_criteria(CLI::App& compare, Criteria& criteria) {
  CLI::Option* exact = compare.add_flag("--exact", criteria.is_exact,
                                        "Any difference is a finding; needs checksums or tensors");
  compare
      .add_option_function<std::string>(
          "--noise", [&](const std::string& path) { criteria.noise_run = path; },
          "A third run, known to be good, that shows how much noise to expect")
      ->type_name("RUN")
      ->excludes(exact);
  compare
      .add_option("--ignore", criteria.ignored,
                  "Never blame these operators, records or modules; * is a wildcard")
      ->type_name("PATTERN,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  for (const auto& [name, numbers] :
       {std::pair("--step", &criteria.steps), std::pair("--rank", &criteria.ranks)}) {
    compare.add_option(name, *numbers, "Compare only these")
        ->type_name("N,...")
        ->delimiter(',')
        ->allow_extra_args(false);
  }
  const auto set_tolerances = [&](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(criteria.tolerances), parse_tolerance);
  };
  compare
      .add_option_function<std::vector<std::string>>(
          "--tolerance", set_tolerances,
          "The relative error that an operator may add, in place of its rounding")
      ->type_name("[PATTERN=]ERROR")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(exact);
}

void add_mappings(CLI::App& compare, Flags& flags) {
  constexpr std::array<std::array<const char*, 2>, 4> kMappings{
      {{"--data_mapping,--data-mapping", "-dm: pairs rows by name"},
       {"--cell_mapping,--cell-mapping", "-cm: renames modules"},
       {"--api_mapping,--api-mapping", "-am: renames operators, and reorders their arguments"},
       {"--layer_mapping,--layer-mapping", "-lm: renames the children of classes"}}};
  for (size_t index = 0; index < kMappings.size(); ++index) {
    compare.add_option(kMappings[index][0], flags.mappings[index], kMappings[index][1])
        ->type_name("YAML")
        ->expected(index == 0 ? 1 : 0, 1)
        ->group("Mappings, from the target to the golden run");
  }
}

void add_msprobe_flags(CLI::App& compare, Flags& flags) {
  Outputs& outputs = flags.request.outputs;
  compare
      .add_option("--target_path", flags.target_path,
                  "-tp: TARGET, with msprobe's names for the results")
      ->type_name("PATH")
      ->group(kMsprobe);
  compare.add_option("--golden_path", flags.golden_path, "-gp: GOLDEN")
      ->type_name("PATH")
      ->group(kMsprobe);
  compare
      .add_option("-i,--input_path", flags.input_json,
                  "A compare.json; implies --xlsx and --advisor")
      ->type_name("FILE")
      ->group(kMsprobe);
  compare
      .add_option("--stack_path", flags.stack_path, "The target's stack.json, if it lies elsewhere")
      ->type_name("FILE")
      ->group(kMsprobe);
  compare.add_option("--suffix", outputs.suffix, "Text for the results' names")->group(kMsprobe);
  compare
      .add_flag("--diff_analyze", outputs.first_difference,
                "-da: also write the JSON files of the first difference")
      ->group(kMsprobe);
  compare.add_flag("--advisor", outputs.advisor, "Also write the advisor's text")->group(kMsprobe);
  compare
      .add_flag("-c,--compare_only", flags.is_without_advisor,
                "Write no advisor's text, even with -i")
      ->group(kMsprobe);
  // What these ask for is always done, or refused.
  for (const char* names :
       {"-f,--fuzzy_match", "-s,--stack_mode", "--highlight", "--is_print_compare_log"}) {
    compare.add_flag(names)->group("");
  }
  compare.add_option("-m,--mode", flags.mode)->group("");
  compare.add_flag("--consistent_check", flags.checks_consistency)->group("");
  compare.add_option("--backend")->group("");
}

void take_paths(Flags& flags) {
  CompareRequest& request = flags.request;
  const bool has_flags = !flags.target_path.empty() || !flags.golden_path.empty();
  const bool has_json = !flags.input_json.empty();
  request.target = has_flags ? flags.target_path : flags.target;
  request.golden = has_flags ? flags.golden_path : flags.golden;
  const int ways = int{has_flags} + int{has_json} + int{!flags.target.empty()};
  if (ways == 1 && has_json) read_compare_json(flags.input_json, request);
  if (ways != 1 || request.target.empty() || request.golden.empty()) {
    fail("compare needs TARGET and GOLDEN, or -tp TARGET -gp GOLDEN, or -i compare.json");
  }
  if (!flags.stack_path.empty()) request.criteria.stack_file = flags.stack_path;
  Outputs& outputs = request.outputs;
  outputs.has_msprobe_names = has_flags || has_json || outputs.first_difference;
  outputs.xlsx = outputs.xlsx || has_json;
  outputs.advisor = (outputs.advisor || has_json) && !flags.is_without_advisor;
}

int run(Flags& flags, Crew& crew) {
  if (flags.mode != "auto")
    fail(
        "--mode {} is for the dumps of Ascend's other tools, which compare does not read; those of "
        "MindSpore's graphs need no --mode, and show and convert read single kernels' files",
        flags.mode);
  if (flags.checks_consistency)
    fail(
        "--consistent_check is not supported; pair the training and inference modules with "
        "--cell_mapping or --data_mapping");
  take_paths(flags);
  constexpr std::array kReaders{read_data_mapping, read_cell_mapping, read_api_mapping,
                                read_layer_mapping};
  for (size_t index = 0; index < kReaders.size(); ++index) {
    if (!flags.mappings[index].empty())
      kReaders[index](flags.mappings[index], flags.request.criteria.mappings);
  }
  flags.request.outputs.data_mapping = !flags.mappings.back().empty();
  return exit_status(run_compare(flags.request, crew));
}

}  // namespace

Command add_compare(CLI::App& app, const Framework& framework) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* compare = app.add_subcommand("compare", "Find where two recordings part, and why");
  compare->add_option("TARGET", flags->target,
                      "The run in doubt: a dump root, step or rank folder, or JSON file");
  compare->add_option("GOLDEN", flags->golden, "The run to hold it against");
  add_output(*compare, flags->request.outputs.folder);
  compare->add_flag("--xlsx", flags->request.outputs.xlsx,
                    "Also write each rank's table as a workbook");
  add_report_size(*compare, flags->request.outputs.report_megabytes);
  add_criteria(*compare, flags->request.criteria);
  add_mappings(*compare, *flags);
  add_layout_flags(*compare, flags->request.criteria.layouts);
  add_msprobe_flags(*compare, *flags);
  const auto run_shared = [flags, &framework] {
    return run_with_crew(framework, "compare", flags->request.outputs.folder,
                         [&](Crew& crew) { return run(*flags, crew); });
  };
  return {compare, run_shared, true};
}

}  // namespace tensorprobe
