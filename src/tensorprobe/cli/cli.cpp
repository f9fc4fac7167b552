#include "tensorprobe/cli/cli.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/strict_paths.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cli/completion.h"
#include "tensorprobe/cli/help.h"
#include "tensorprobe/cli/msprobe_spelling.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cluster/launch.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

bool is_left_to_another(const Command& command, const Framework& framework) {
  const Launch* launch = framework.launch;
  if (launch == nullptr || launch->count == 1 || command.is_for_every_worker) return false;
  if (launch->number != 0) return true;
  warn(fmt::format("workers cannot share {}: worker 0 runs it alone, on the files that it sees",
                   command.app->get_name()));
  return false;
}

int parse_and_run(const std::vector<std::string>& arguments, const Framework& framework) {
  CLI::App app("Record two runs of a model, and find where they part.", "tensorprobe");
  app.set_version_flag("-V,--version", "tensorprobe " TENSORPROBE_VERSION);
  app.require_subcommand(0, 1);

  bool is_strict = false;
  std::vector<Command> commands{add_compare(app, framework),
                                add_find_nan(app, framework),
                                add_check(app, framework),
                                add_precision_compare(app),
                                add_graph(app),
                                add_trend(app),
                                add_check_config(app, framework),
                                add_compare_checkpoints(app)};
  for (Command& judge : commands) judge.is_judging = true;
  commands.insert(commands.end(), {add_repro(app, framework), add_report(app), add_show(app),
                                   add_convert(app), add_code_mapping(app), add_merge(app)});
  for (const Command& converter : add_series_converters(app)) commands.push_back(converter);
  for (const Command& reader : commands) {
    reader.app->add_flag("--strict-paths,--strict_paths", is_strict,
                         "Refuse symbolic links, and files that others own or can write");
  }
  const bool is_run = !arguments.empty() && arguments.front() == "run";
  const auto own_end = is_run ? std::ranges::find(arguments, "--") : arguments.end();
  commands.push_back(add_run(
      app, {own_end == arguments.end() ? own_end : own_end + 1, arguments.end()}, framework));
  commands.back().is_for_every_worker = true;
  commands.insert(commands.end(), {add_demo(app, framework), add_alias(app, framework),
                                   add_schema(app), add_completion(app)});
  add_help(app);
  if (is_completing(arguments)) return print_completions(app, arguments);
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(own_end), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) fail("{}", usage_error(app, error));
    app.exit(error);
    return kNothingFound;
  }
  std::optional<StrictPaths> strict;
  if (is_strict) strict.emplace();
  for (const Command& command : commands) {
    if (!command.app->parsed()) continue;
    if (is_left_to_another(command, framework)) return kNothingFound;
    const int status = command.run();
    const bool hides_finding = framework.is_msprobe && command.is_judging;
    return hides_finding && status == kSomethingFound ? kNothingFound : status;
  }
  fmt::print(stderr, "{}", app.help());
  return kCouldNotJudge;
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments, const Framework& framework) {
  int status = kCouldNotJudge;
  try {
    status = parse_and_run(is_completing(arguments) ? arguments : respelled(arguments), framework);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "tensorprobe: %s\n", harmless(error.what()).c_str());
  }
  std::fflush(stdout);
  return status;
}

}  // namespace tensorprobe
