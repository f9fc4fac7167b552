#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/config_command.h"
#include "tensorprobe/cli/parsers.h"

namespace tensorprobe {
namespace {

struct Mode {
  std::vector<std::string> files;
  CLI::Option* option = nullptr;

  bool is_chosen() const { return option->count() > 0; }
};

struct Flags {
  Path target;
  Path golden;
  Path output;
  Mode pack;
  Mode compare;
  Mode compare_logs;
  Mode verify_log;
};

int run(Flags& flags, const Framework& framework) {
  int modes = flags.target.empty() ? 0 : 1;
  for (const Mode* mode : {&flags.pack, &flags.compare, &flags.compare_logs, &flags.verify_log})
    modes += mode->is_chosen() ? 1 : 0;
  if (modes != 1 || flags.target.empty() != flags.golden.empty())
    fail("check-config needs TARGET and GOLDEN, or else one of -d, -c, -vc and -vv");
  const auto output = [&](const char* usual) {
    return flags.output.empty() ? usual : flags.output;
  };
  if (flags.pack.is_chosen()) {
    std::erase(flags.pack.files, "");  // What the parser gives for -d by itself.
    return run_pack(flags.pack.files, output("config_check_pack.zip"), framework);
  }
  if (const auto& files = flags.compare.files; flags.compare.is_chosen())
    return run_check_config(files[1], files[0], output("config_check_result"));
  if (const auto& files = flags.compare_logs.files; flags.compare_logs.is_chosen())
    return run_compare_logs(files[0], files[1], output("verl_param_compare_result"), framework);
  if (flags.verify_log.is_chosen())
    return run_verify_log(flags.verify_log.files, output("verl_param_verify_result"), framework);
  return run_check_config(flags.target, flags.golden, output("output"));
}

}  // namespace

Command add_check_config(CLI::App& app, const Framework& framework) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "check-config", "Find the differences of two set-ups that can affect their numbers");
  add_path(*command, "TARGET", flags->target,
           "A snapshot, ours or msprobe's; or a launch script, a YAML or JSON file, or a log");
  add_path(*command, "GOLDEN", flags->golden, "The one to hold it against");
  const auto add_mode = [&](Mode& mode, const char* names, const char* help) {
    return mode.option = command->add_option(names, mode.files, help)->type_name("PATH");
  };
  add_mode(flags->pack, "-d,--dump",
           "Take a snapshot of the environment, the packages and these files")
      ->expected(0, -1);
  add_mode(flags->compare, "-c,--compare", "As in msprobe: GOLDEN, then TARGET")->expected(2);
  add_mode(flags->compare_logs, "--verl_compare,--verl-compare",
           "-vc: compare the configs in two training logs, TARGET's and GOLDEN's")
      ->expected(2);
  add_mode(flags->verify_log, "--verl_verify,--verl-verify",
           "-vv: check a log's config; a YAML file of expected values may come first")
      ->expected(1, 2);
  add_path(*command, "-o,--output,--output_path", flags->output,
           "The folder for the results; with -d, the zip");
  return {command, [flags, &framework] { return run(*flags, framework); }};
}

}  // namespace tensorprobe
