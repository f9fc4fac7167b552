#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/compare_command.h"
#include "tensorprobe/cli/layout_flags.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cli/report_command.h"

namespace tensorprobe {
namespace {

struct Flags {
  CompareRequest request;
  Path input_json;
  std::string layer_mapping;
  std::string file_type = "db";
};

int run(Flags& flags) {
  CompareRequest& request = flags.request;
  if (flags.file_type != "db")
    fail("--file_type {} is not supported: the result is report.html", flags.file_type);
  if (flags.input_json.empty() == request.target.empty())
    fail("graph_visualize needs -tp TARGET, perhaps with -gp GOLDEN, or else -i compare.json");
  if (!flags.input_json.empty()) read_compare_json(flags.input_json, request, false);
  if (request.golden.empty())
    return run_report({request.target, request.outputs.folder, request.outputs.report_megabytes,
                       request.criteria.layouts});
  if (!flags.layer_mapping.empty())
    read_layer_mapping(flags.layer_mapping, request.criteria.mappings);
  return exit_status(run_compare(request));
}

}  // namespace

Command add_graph(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CompareRequest& request = flags->request;
  CLI::App* graph = app.add_subcommand("graph_visualize",
                                       "Do as compare does, or as report if there is no golden run")
                        ->alias("graph");
  add_path(*graph, "--target_path", request.target, "-tp: the recording to show");
  add_path(*graph, "--golden_path", request.golden, "-gp: the run to hold it against");
  add_path(*graph, "-i,--input_path", flags->input_json, "A compare.json that names them");
  add_output(*graph, request.outputs.folder);
  add_report_size(*graph, request.outputs.report_megabytes);
  graph->add_option("--layer_mapping", flags->layer_mapping, "-lm: renames the children of classes")
      ->type_name("YAML")
      ->expected(0, 1);
  // What these ask for is always done, or refused.
  for (const char* names : {"-f,--fuzzy_match", "--overflow_check", "--is_print_compare_log",
                            "--is_print_progress_log"})
    graph->add_flag(names)->group("");
  graph->add_option("--file_type", flags->file_type)->group("");
  add_layout_flags(*graph, request.criteria.layouts);
  return {graph, [flags] { return run(*flags); }};
}

}  // namespace tensorprobe
