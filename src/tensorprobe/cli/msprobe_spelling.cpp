#include "tensorprobe/cli/msprobe_spelling.h"

#include <algorithm>
#include <array>
#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/number.h"

namespace tensorprobe {
namespace {

// A dump says itself which framework it is of.
void drop_framework(std::vector<std::string>& arguments) {
  if (arguments.empty()) return;
  const std::string& flag = arguments.front();
  const bool is_joined = flag.starts_with("--framework=") || flag.starts_with("-f=");
  if (!is_joined && flag != "-f" && flag != "--framework") return;
  const std::string name = is_joined              ? flag.substr(flag.find('=') + 1)
                           : arguments.size() > 1 ? arguments[1]
                                                  : "";
  if (name != "pytorch" && name != "mindspore")
    fail("the framework must be pytorch or mindspore, not '{}'", name);
  arguments.erase(arguments.begin(), arguments.begin() + (is_joined ? 1 : 2));
}

void refuse_absent(const std::string& command) {
  constexpr std::array<std::string_view, 2> kAbsent{"offline_dump", "install_deps"};
  if (std::ranges::count(kAbsent, command) > 0)
    fail("msprobe's command {} is not in tensorprobe; --help lists those that are", command);
}

// msprobe has a command for each way to check operators, and its -d takes several words.
void respell_check(std::vector<std::string>& arguments) {
  static const std::map<std::string, std::vector<std::string>> commands{
      {"run_ut", {}},
      {"acc_check", {}},
      {"multi_run_ut", {"--all_cores"}},
      {"multi_acc_check", {"--all_cores"}},
      {"run_overflow_check", {"--overflow"}}};
  if (const auto command = commands.find(arguments.front()); command != commands.end()) {
    arguments.front() = "check-ops";
    arguments.insert(arguments.begin() + 1, command->second.begin(), command->second.end());
  }
  for (size_t at = 1; arguments.front() == "check-ops" && at + 2 < arguments.size(); ++at) {
    if (arguments[at] != "-d" && arguments[at] != "--device") continue;
    for (const auto next = static_cast<ptrdiff_t>(at + 2);
         at + 2 < arguments.size() && parse_index(arguments[at + 2]);) {
      arguments[at + 1] += "," + arguments[at + 2];
      arguments.erase(arguments.begin() + next);
    }
  }
}

// msprobe's one command for set-ups and checkpoints tells them apart by the name of the first.
void respell_config_check(std::vector<std::string>& arguments) {
  if (arguments.front() != "config_check") return;
  const auto compare = std::ranges::find_if(
      arguments, [](const std::string& word) { return word == "-c" || word == "--compare"; });
  const bool has_checkpoints = arguments.end() - compare > 1 && !compare[1].ends_with("zip");
  arguments.front() = has_checkpoints ? "compare-checkpoints" : "check-config";
}

bool names_type(const std::string& word) {
  return word.starts_with("-t") || word.starts_with("--type");
}

}  // namespace

std::vector<std::string> respelled(std::vector<std::string> arguments) {
  static const std::map<std::string, std::string> flags{
      {"-tp", "--target_path"},
      {"-gp", "--golden_path"},
      {"-fm", "--fuzzy_match"},
      {"-dm", "--data_mapping"},
      {"-cm", "--cell_mapping"},
      {"-am", "--api_mapping"},
      {"-lm", "--layer_mapping"},
      {"-da", "--diff_analyze"},
      {"-hl", "--highlight"},
      {"-oc", "--overflow_check"},
      {"-progress_log", "--is_print_progress_log"},
      {"-config", "--config"},
      {"-api_info", "--api_info_file"},
      {"-csv_path", "--result_csv_path"},
      {"-save_error_data", "--save_error_data"},
      {"-npu", "--npu_csv_path"},
      {"-gpu", "--gpu_csv_path"},
      {"-vc", "--verl_compare"},
      {"-vv", "--verl_verify"},
      {"-tensor_log", "--is_print_compare_log"}};
  drop_framework(arguments);
  if (arguments.empty() || arguments.front() == "run") return arguments;
  refuse_absent(arguments.front());
  respell_check(arguments);
  respell_config_check(arguments);
  if (arguments.front() == "parse" && std::ranges::none_of(arguments, names_type))
    arguments.insert(arguments.begin() + 1, "--type=pt");
  for (auto word = arguments.begin(); word != arguments.end() && *word != "--"; ++word) {
    const std::string flag = word->substr(0, word->find('='));
    if (flags.contains(flag)) word->replace(0, flag.size(), flags.at(flag));
  }
  return arguments;
}

}  // namespace tensorprobe
