#include "tensorprobe/setup/shell_script.h"

#include <fmt/format.h>

#include <deque>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/script_settings.h"
#include "tensorprobe/setup/shell_flow.h"

namespace tensorprobe::setup {
namespace {

using enum Truth;
using Arguments = std::span<const Argument>;

// Commands, and the file that they are from.
struct Block {
  std::span<const ShellCommand> commands;
  Path file;
};

std::string script_text(const Path& path) {
  std::string text = read_typed_text(path);
  if (text.find('\0') != std::string::npos) fail("{}: not a text file", path.string());
  if (holds(text, "\n")) std::erase(text, '\r');
  std::ranges::replace(text, '\r', '\n');
  return text;
}

class Interpreter {
 public:
  explicit Interpreter(const Entries& environment) : state_(environment) {}

  void read(const std::string& text, const Path& file) {
    run({scripts_.emplace_back(shell_commands(text)), file});
  }

  FileSettings result(Entries job_size) { return settings_.result(std::move(job_size)); }

 private:
  void run(const Block& block) {
    constexpr size_t kDeepest = 16;
    constexpr int64_t kMostCommands = 100'000;
    if (files_.size() == kDeepest) return;
    files_.push_back(block.file);
    const size_t outside = flow_.depth();
    Ending before = Ending::kPlain;
    for (size_t at = 0; at < block.commands.size(); ++at) {
      if (++commands_run_ > kMostCommands) fail("it runs more than {} commands", kMostCommands);
      const ShellCommand& command = block.commands[at];
      if (command.words.size() == 2 && command.words[0] == "function") {
        at = define(block, at);
      } else if (const std::optional<size_t> next = flow_.follow(command, at, outside, before)) {
        at = *next;
      } else {
        flow_.run_in_list(before, [&] { return run_simple(command); });
      }
      if (command.ending == Ending::kCaseBranch && flow_.depth() > outside) flow_.end_case_branch();
      before = command.ending;
    }
    while (flow_.depth() > outside) flow_.close_scope();
    files_.pop_back();
  }

  // Returns the place of the body's closing brace.
  size_t define(const Block& block, size_t at) {
    size_t end = at;
    for (int depth = 0; end + 1 < block.commands.size();) {
      const Words& words = block.commands[++end].words;
      if (words.size() == 1)
        depth += is_one_of(words[0], "{ (") ? 1 : is_one_of(words[0], "} )") ? -1 : 0;
      if (depth == 0) break;
    }
    functions_[block.commands[at].words[1]] = {block.commands.subspan(at + 1, end - at),
                                               block.file};
    return end;
  }

  std::string source_of(const ShellCommand& command, size_t word) const {
    if (!evaluated_at_.empty()) return evaluated_at_;
    return fmt::format("{}:{}", files_.back().filename().string(), command.lines[word]);
  }

  void declare(const ShellCommand& command) {
    bool exports = command.words[0] == "export";
    for (size_t at = 1; at < command.words.size(); ++at) {
      const std::string& word = command.words[at];
      const size_t length = assigned_length(word);
      exports = exports || word == "-x";
      const std::string name = length > 0 ? word.substr(0, length) : word;
      if (command.words[0] == "local") flow_.make_local(name);
      if (length > 0) state_.assign(word, source_of(command, at), flow_.active());
      if (exports && !word.starts_with('-')) state_.exported()[name] = source_of(command, at);
      if (command.words[0] == "unset" && word != "@") state_.variables().unset(word);
    }
  }

  Truth run_simple(const ShellCommand& command) {
    const Words& words = command.words;
    if (is_one_of(words[0], "export declare typeset local readonly unset")) {
      declare(command);
      return kYes;
    }
    if (is_one_of(words[0], "break continue return exit")) {
      // Such an exit mostly follows a check of the arguments, which a real run passes.
      const bool is_guard =
          words[0] == "exit" && (flow_.active() != kYes || !settings_.has_launched());
      if (!is_guard) flow_.jump(words[0]);
      return kMaybe;
    }
    if (words[0] == "[[") return test_without_splitting(words);
    if (!command.document.empty() && take_document(command)) return kMaybe;
    if (words[0].starts_with("((")) return run_arithmetic(words[0]);
    if (state_.change_variables(words)) return kMaybe;
    const auto first = static_cast<size_t>(
        std::ranges::find_if(words, [](const auto& word) { return assigned_length(word) == 0; }) -
        words.begin());
    std::vector<Argument> arguments;
    for (size_t at = 0; at < words.size(); ++at) {
      const std::string source = source_of(command, at);
      if (first == words.size()) {
        state_.assign(words[at], source, flow_.active());
        continue;
      }
      const bool is_quoted =
          words[at].find_first_of("'\"") == 0 && !holds(words[at], "@]") && !holds(words[at], "$@");
      for (std::string& text : at < first ? Words{state_.variables().text(words[at])}
                                          : state_.variables().fields(words[at])) {
        if (!trimmed(text).empty() || words[0] == "[" || words[at].size() > 2)
          arguments.push_back({std::move(text), source, is_quoted});
      }
    }
    std::erase_if(arguments, [](const Argument& word) { return word.text == "\\"; });
    return arguments.size() > first ? run_expanded(arguments, first) : kYes;
  }

  Truth run_arithmetic(std::string_view word) {
    if (state_.variables().assign_arithmetic(word.substr(2, word.size() - 4))) return kMaybe;
    const std::string value = state_.variables().arithmetic(word);
    return is_hidden(value) ? kMaybe : value == "0" ? kNo : kYes;
  }

  bool take_document(const ShellCommand& command) {
    const Words& words = command.words;
    const std::string source = source_of(command, 0);
    const std::string text = state_.variables().text(command.document);
    if (words[0] == "read") {
      state_.variables().set(words.back(), {std::string(trimmed(text))});
    } else if (is_one_of(words[0], "bash sh sbatch ssh")) {
      evaluate(text, source);
    } else if (is_one_of(words[0], "cat tee")) {
      const std::string file =
          state_.variables().text(words[0] == "tee" ? words.back() : command.output);
      settings_.take_document(text, file, source);
    } else {
      return false;
    }
    return true;
  }

  Truth test_without_splitting(const Words& words) {
    Words operands;
    for (size_t at = 1; at + 1 < words.size(); ++at)
      operands.push_back(state_.variables().text(words[at]));
    return shell_test(operands);
  }

  // `first` is the place of the command's name, after any variables that are set for it.
  Truth run_expanded(Arguments arguments, size_t first) {
    const std::string& name = arguments[first].text;
    Words rest;
    for (const Argument& word : arguments.subspan(first + 1)) rest.push_back(word.text);
    if (name == "!" && !rest.empty() && rest[0] != "!")
      return negated(run_expanded(arguments.subspan(first + 1), 0));
    if (name == "[" && !rest.empty()) rest.pop_back();
    if (name == "[" || name == "test") return shell_test(rest);
    if (is_one_of(name, "false getopts")) return kNo;
    if (name == "set") state_.follow_options(rest);
    settings_.take_login(rest, arguments[first].source);
    if (is_one_of(name, "true : cd mkdir echo set")) return kYes;
    if (name.starts_with("--")) {
      settings_.add_problem(fmt::format(
          "{}: the line begins with an option, which the shell gives to no command; the line "
          "before it must end in a backslash",
          arguments[first].source));
    } else if (functions_.contains(name)) {
      call(Scope::kFunction, rest, [&, body = functions_[name]] { run(body); });
    } else if (name == "eval") {
      evaluate(fmt::format("{}", fmt::join(rest, " ")), arguments[first].source);
    } else if (!settings_.launch(arguments) && !is_chore(name) &&
               !run_script(arguments.subspan(first))) {
      settings_.take_other(arguments, first);
    }
    return kMaybe;
  }

  template <typename Work>
  void call(Scope scope, const Words& arguments, const Work& work) {
    const Words kept = *state_.variables().find("@");
    flow_.open_scope(scope, flow_.active());
    state_.variables().set("@", arguments);
    work();
    flow_.close_scope();
    state_.variables().set("@", kept);
  }

  void evaluate(const std::string& text, const std::string& source) {
    const std::string outer = std::exchange(evaluated_at_, source);
    read(text, Path(files_.back()));
    evaluated_at_ = outer;
  }

  // `source x.sh`, `bash x.sh`, `./x.sh` and `bash -c '...'`, perhaps behind a wrapper.
  bool run_script(Arguments command) {
    for (size_t at = 0; at < command.size(); ++at) {
      const std::string& word = command[at].text;
      const std::string before = at > 0 ? Path(command[at - 1].text).filename().string() : "";
      if (is_one_of(before, "-c -lc") && holds(word, " ")) {
        evaluate(word, command[at].source);
        return true;
      }
      if (!word.ends_with(".sh") && !(at == 1 && is_one_of(before, "source ."))) continue;
      Words arguments;
      for (const Argument& next : command.subspan(at + 1)) arguments.push_back(next.text);
      const Scope scope = is_one_of(before, "source .") ? Scope::kFunction : Scope::kShell;
      return include(scope, word, arguments, command[at].source);
    }
    return false;
  }

  // Only the project's own files are followed: those that lie beside the script or below it.
  bool include(Scope scope, std::string name, const Words& arguments, const std::string& source) {
    const bool is_certain = !is_hidden(name) && flow_.active() == kYes;
    if (holds(name, kUnknown)) name.erase(0, name.find_first_not_of('/', name.rfind('>') + 1));
    if (name.empty() || name.front() == '/') return false;
    for (const Path& path : {files_.back().parent_path() / name, Path(name)}) {
      std::error_code error;
      if (!std::filesystem::is_regular_file(path, error)) continue;
      call(scope, arguments, [&] { read(script_text(path), path); });
      return true;
    }
    if (is_certain && name.ends_with(".sh") && !name.starts_with('~'))
      settings_.add_problem(fmt::format("{}: {} is not there, and may hold settings", source,
                                        Path(name).filename().string()));
    return false;
  }

  ShellState state_;
  ShellFlow flow_{state_};
  ScriptSettings settings_{state_};
  std::deque<std::vector<ShellCommand>> scripts_;
  std::map<std::string, Block> functions_;
  std::vector<Path> files_;
  std::string evaluated_at_;
  int64_t commands_run_ = 0;
};

}  // namespace

FileSettings read_shell_script(const Path& path, const Entries& environment) {
  const std::string text = script_text(path);
  Interpreter interpreter(environment);
  try {
    interpreter.read(text, path);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return interpreter.result(slurm_settings(text, path.filename().string()));
}

}  // namespace tensorprobe::setup
