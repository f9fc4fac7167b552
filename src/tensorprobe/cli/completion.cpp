#include "tensorprobe/cli/completion.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "tensorprobe/cli/help.h"

namespace tensorprobe {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kBash = R"sh(_tensorprobe() {
  mapfile -t COMPREPLY < <(tensorprobe --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _tensorprobe tensorprobe
)sh";

constexpr std::string_view kZsh = R"sh(_tensorprobe() {
  local -a found
  found=(${(f)"$(tensorprobe --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _tensorprobe tensorprobe
)sh";

constexpr std::string_view kFish = R"sh(function __tensorprobe_complete
    set -l word (commandline -ct)
    set -l found (tensorprobe --complete (commandline -opc)[2..] "$word" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$word"
    end
end
complete -c tensorprobe -f -a '(__tensorprobe_complete)'
)sh";

// The help shows them as "{a,b}".
Words choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t start = type.find('{');
  if (start == std::string::npos) return {};
  return CLI::detail::split(type.substr(start + 1, type.find('}') - start - 1), ',');
}

// `words` ends with the one that is being typed.
Words candidates(const CLI::App& app, std::span<const std::string> words) {
  if (words.size() == 1) {
    Words all = listed_words(app);
    if (!words[0].starts_with('-'))
      std::erase_if(all, [](const std::string& word) { return word.starts_with('-'); });
    return all;
  }
  const auto commands =
      app.get_subcommands([&](const CLI::App* command) { return command->check_name(words[0]); });
  const auto typed = words.first(words.size() - 1);
  if (commands.empty() || std::ranges::count(typed, "--") > 0) return {};
  const CLI::App& command = *commands.front();
  // Bash takes the "=" of "--level=L0" for a word.
  const std::string& before =
      typed[typed.size() - (typed.size() > 1 && typed.back() == "=" ? 2 : 1)];
  const CLI::Option* option =
      before.starts_with('-') ? command.get_option_no_throw(before) : nullptr;
  if (option != nullptr && option->get_items_expected_min() > 0) return choices_of(*option);
  if (words.back().starts_with('-')) return listed_words(command);
  const auto positionals =
      command.get_options([](const CLI::Option* one) { return one->get_positional(); });
  return positionals.size() == 1 && !positionals[0]->nonpositional() && words.size() == 2
             ? choices_of(*positionals[0])
             : Words();
}

}  // namespace

Command add_completion(CLI::App& app) {
  const auto shell = std::make_shared<std::string>();
  CLI::App* command =
      app.add_subcommand("completion", "Print the script that has a shell complete these commands");
  command->add_option("SHELL", *shell, "The shell")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
  return {command, [shell] {
            fmt::print("{}", *shell == "bash" ? kBash : *shell == "zsh" ? kZsh : kFish);
            return kNothingFound;
          }};
}

bool is_completing(const Words& arguments) {
  return arguments.size() > 1 && arguments.front() == "--complete";
}

ExitStatus print_completions(const CLI::App& app, const Words& arguments) {
  for (const std::string& word : candidates(app, std::span(arguments).subspan(1))) {
    if (word.starts_with(arguments.back())) fmt::print("{}\n", word);
  }
  return kNothingFound;
}

}  // namespace tensorprobe
