#include "tensorprobe/cli/help.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <sstream>

#include "tensorprobe/base/spelling.h"

namespace tensorprobe {
namespace {

struct Entry {
  std::string_view heading;  // Empty if it is that of the entry before.
  std::string_view command;
  std::string_view examples;  // The arguments, a line for each.
  std::string_view remark;
};

constexpr std::string_view kVerdicts =
    "Exit status: 0 nothing found, 1 something found, 2 could not judge.";

constexpr auto kEntries = std::to_array<Entry>({
    {"Record", "demo", "-o output"},
    {"", "run",
     "-o golden --step 0-2 --seed 1234 -- python train.py\n"
     "-o target --step 0-2 --seed 1234 -- torchrun --nproc_per_node 2 train.py\n"
     "-o caught --task overflow_check -- python train.py",
     "The exit status is the command's. Each option overrides its key in --config."},
    {"Find the cause", "compare",
     "target golden\n"
     "target golden --step 0 --ignore dropout --tolerance softmax=1%\n"
     "first second --exact",
     kVerdicts},
    {"", "find-nan", "target\ntarget/step12 -o nan_report", kVerdicts},
    {"", "check-ops", "target\ntarget --only conv2d,softmax --device cuda:0 --save", kVerdicts},
    {"", "repro", "target Functional.gelu.2.forward"},
    {"", "trend", "monitor_output\nnew_run old_run --step 100-200", kVerdicts},
    {"", "check-config", "new.sh old.sh\n-d train.sh -o snapshot.zip", kVerdicts},
    {"", "compare-checkpoints", "new/ old/\nmodel.safetensors model.pt --mapping names.yaml",
     kVerdicts},
    {"Look at data", "report", "target\ntwo_ranks --merge"},
    {"", "show", "target --module blocks.2 --step 0\ntarget.pt golden.pt --rtol 1e-3"},
    {"", "convert", "tensor.pt -o tensor.npy\ndump_tensor_data --type npy -o arrays"},
    {"", "code_mapping", "--dump_data kernel_dump"},
    {"Set up", "alias", "\n--remove"},
    {"", "schema", "config > config.schema.json"},
    {"", "completion",
     "bash > ~/.local/share/bash-completion/completions/tensorprobe\n"
     "zsh > ~/.tensorprobe.zsh\n"
     "fish > ~/.config/fish/completions/tensorprobe.fish",
     "In zsh, source the file from .zshrc, after compinit."},
    {"As in msprobe", "graph_visualize", "-tp target -gp golden -o output"},
    {"", "merge_result", "-i tables -o merged -config merge.yaml"},
    {"", "api_precision_compare", "npu_details.csv gpu_details.csv"},
    {"", "data2db", "--data monitor_output --db database"},
});

std::string footer_of(const Entry& entry) {
  std::string text = "Examples:";
  for (const std::string& arguments : CLI::detail::split(std::string(entry.examples), '\n')) {
    text += fmt::format("\n  tensorprobe {}{}{}", entry.command, arguments.empty() ? "" : " ",
                        arguments);
  }
  return entry.remark.empty() ? text : fmt::format("{}\n\n{}", text, entry.remark);
}

std::string first_spelling(const CLI::Option& option) {
  return option.get_lnames().empty() ? "-" + option.get_snames().front()
                                     : "--" + option.get_lnames().front();
}

// Lists the commands in the table's order, and each flag in one spelling.
class Formatter : public CLI::Formatter {
 public:
  std::string make_subcommands(const CLI::App* app, CLI::AppFormatMode /*mode*/) const override {
    std::string text;
    if (app->get_parent() != nullptr) return text;
    for (const Entry& entry : kEntries) {
      if (!entry.heading.empty()) text += fmt::format("\n{}:\n", entry.heading);
      text += fmt::format("  {:<23}{}\n", entry.command,
                          app->get_subcommand(std::string(entry.command))->get_description());
    }
    return text;
  }

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    if (is_positional) return option->get_name(true, false);
    const bool has_both = !option->get_snames().empty() && !option->get_lnames().empty();
    return (has_both ? "-" + option->get_snames().front() + ", " : "") + first_spelling(*option);
  }

  // The value alone: an error names the flags that do not go together.
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_items_expected_max() == 0) return {};
    std::string type = option->get_type_name();
    const size_t choices = type.find('{');
    type = choices == std::string::npos ? type.substr(0, type.find(':')) : type.substr(choices);
    if (!option->get_default_str().empty()) type += "=" + option->get_default_str();
    if (option->get_expected_min() == 2) type += " " + type;
    return " " + type;
  }

  std::string make_option(const CLI::Option* option, bool is_positional) const override {
    std::string name = make_option_name(option, is_positional);
    std::string description = option->get_description();
    const std::string value = make_option_opts(option);
    if (!is_positional || value.starts_with(" {")) name += value;
    if (!is_positional && option->get_positional()) {
      description = "In place of " + option->get_name(true, false);
    } else if (!is_positional && option->get_required()) {
      description += " (required)";
    }
    std::ostringstream out;
    CLI::detail::format_help(out, name, description, get_column_width());
    return out.str();
  }
};

}  // namespace

void add_help(CLI::App& app) {
  const auto formatter = std::make_shared<Formatter>();
  app.formatter(formatter);
  for (const Entry& entry : kEntries)
    app.get_subcommand(std::string(entry.command))->footer(footer_of(entry))->formatter(formatter);
  app.footer(
      fmt::format("Examples:\n"
                  "  tensorprobe run -o golden --step 0-2 --seed 1234 -- python train.py\n"
                  "  tensorprobe run -o target --step 0-2 --seed 1234 -- python train.py --bf16\n"
                  "  tensorprobe compare target golden\n\n"
                  "Each command's --help has more. {}",
                  kVerdicts));
}

std::vector<std::string> listed_words(const CLI::App& app) {
  std::vector<std::string> words;
  for (const Entry& entry : kEntries) {
    if (app.get_parent() == nullptr) words.emplace_back(entry.command);
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->nonpositional() && !option->get_group().empty())
      words.push_back(first_spelling(*option));
  }
  return words;
}

std::string usage_error(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App& used = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  const bool is_command = &used != &app;
  std::string message = error.what();
  if (const std::vector<std::string> extras = app.remaining(true); !extras.empty()) {
    const std::string word = extras.front().substr(0, extras.front().find('='));
    const std::vector<std::string> known = listed_words(used);
    const std::vector<std::string_view> views(known.begin(), known.end());
    const bool is_flag = word.starts_with('-');
    message = is_command && !is_flag
                  ? fmt::format("\"{}\" is one argument too many", extras.front())
                  : fmt::format("there is no {} \"{}\"{}", is_flag ? "option" : "command", word,
                                did_you_mean(word, views));
  }
  return fmt::format("{}{} See: tensorprobe {}--help", message, message.ends_with('?') ? "" : ".",
                     is_command ? used.get_name() + " " : "");
}

}  // namespace tensorprobe
