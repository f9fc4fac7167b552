#include "tensorprobe/cli/msprobe_spelling.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/error.h"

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

}  // namespace

std::vector<std::string> respelled(std::vector<std::string> arguments) {
  static const std::map<std::string, std::string> flags{{"-tp", "--target_path"},
                                                        {"-gp", "--golden_path"},
                                                        {"-fm", "--fuzzy_match"},
                                                        {"-dm", "--data_mapping"},
                                                        {"-cm", "--cell_mapping"},
                                                        {"-am", "--api_mapping"},
                                                        {"-lm", "--layer_mapping"},
                                                        {"-da", "--diff_analyze"},
                                                        {"-hl", "--highlight"},
                                                        {"-config", "--config"},
                                                        {"-tensor_log", "--is_print_compare_log"}};
  drop_framework(arguments);
  if (arguments.empty() || arguments.front() == "run") return arguments;
  for (auto word = arguments.begin(); word != arguments.end() && *word != "--"; ++word) {
    const std::string flag = word->substr(0, word->find('='));
    if (flags.contains(flag)) word->replace(0, flag.size(), flags.at(flag));
  }
  return arguments;
}

}  // namespace tensorprobe
