#include "tensorprobe/setup/shell_script.h"

#include <fmt/format.h>

#include <deque>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/here_document.h"
#include "tensorprobe/setup/launch_command.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/shell_condition.h"
#include "tensorprobe/setup/shell_syntax.h"
#include "tensorprobe/setup/shell_variables.h"

namespace tensorprobe::setup {
namespace {

using enum Truth;
using Arguments = std::span<const Argument>;

// Commands, and the file that they are from.
struct Block {
  std::span<const ShellCommand> commands;
  Path file;
};

// What break, return and exit leave. A file that is sourced counts as a function.
enum class Scope : uint8_t { kNone, kLoop, kFunction, kShell };

// An if, a loop, a case or a call. Each branch that may be taken is read, and a `while`'s body
// once.
struct Branching {
  Truth outer;
  Truth now;
  Scope scope = Scope::kNone;
  Truth is_left = kNo;
  Truth is_round_left = kNo;  // By continue.
  Truth taken = kNo;
  std::string subject;  // Of a case.
  bool wants_pattern = false;
  bool is_until = false;

  // Of a `for`: its variable, the values that are yet to come, and the place of its `do`.
  std::string counter;
  std::deque<std::string> values;
  size_t body = 0;

  // As they were outside: a function's local variables, and all of a shell's.
  std::map<std::string, std::optional<Words>> hidden;
  ShellVariables::Values variables;
  std::map<std::string, std::string> exported;
};

std::string script_text(const Path& path) {
  std::string text = read_typed_text(path);
  if (text.find('\0') != std::string::npos) fail("{}: not a text file", path.string());
  if (holds(text, "\n")) std::erase(text, '\r');
  std::ranges::replace(text, '\r', '\n');
  return text;
}

// The length of the name in NAME=value or NAME+=value; else 0.
size_t assigned_length(std::string_view word) {
  const auto length =
      static_cast<size_t>(std::ranges::find_if_not(word, is_name_letter) - word.begin());
  const std::string_view rest = word.substr(length);
  return rest.starts_with('=') || rest.starts_with("+=") ? length : 0;
}

// What a variable holds after an assignment that may or may not have happened.
std::string either(const std::string& old, const std::string& assigned) {
  const bool is_block = old.starts_with('-') || holds(old, " ") || holds(assigned, " ");
  if (old.empty() || old == assigned || (is_block && holds(assigned, old))) return assigned;
  return is_block ? old + " " + assigned : unknown(old + "|" + assigned);
}

class Interpreter {
 public:
  explicit Interpreter(const Entries& environment) : variables_(environment) {
    branchings_.push_back({kYes, kYes, Scope::kShell});
  }

  void read(const std::string& text, const Path& file) {
    run({scripts_.emplace_back(shell_commands(text)), file});
  }

  FileSettings result(Entries job_size) {
    if (!has_launched_) found_.hyperparameters = others_;
    take(std::move(job_size));
    // A file that only sets variables is meant to be sourced.
    if (!has_launched_ && others_.empty()) {
      for (const auto& [name, source] : assigned_) {
        if (exported_.contains(name)) continue;
        const std::string value = value_of(name);
        found_.hyperparameters.push_back(
            {name, keeps_variable(name, value) ? value : std::string(kWithheld), source});
      }
    }
    if (!has_launched_) take_exports();
    take(std::move(written_));
    found_.secrets.insert(found_.secrets.end(), variables_.secrets().begin(),
                          variables_.secrets().end());
    return std::move(found_);
  }

 private:
  Truth active() const {
    Truth runs = branchings_.back().now;
    for (const Branching& open : branchings_)
      runs = std::min({runs, negated(open.is_left), negated(open.is_round_left)});
    return runs;
  }

  void take(Entries entries) {
    for (Entry& entry : entries) found_.hyperparameters.push_back(std::move(entry));
  }

  void open_scope(Scope scope, Truth runs) {
    constexpr size_t kDeepest = 256;
    if (branchings_.size() > kDeepest) fail("its blocks are nested more than {} deep", kDeepest);
    Branching& open = branchings_.emplace_back(Branching{runs, runs, scope});
    if (scope != Scope::kShell) return;
    open.variables = variables_.saved();
    open.exported = exported_;
  }

  void close_scope() {
    Branching& open = branchings_.back();
    for (auto& [name, old] : open.hidden)
      old ? variables_.set(name, std::move(*old)) : variables_.unset(name);
    if (open.scope == Scope::kShell) {
      variables_.restore(std::move(open.variables));
      exported_ = std::move(open.exported);
    }
    branchings_.pop_back();
  }

  Branching* innermost(Scope scope) {
    const auto found = std::find_if(branchings_.rbegin(), branchings_.rend(),
                                    [&](const Branching& open) { return open.scope == scope; });
    return found == branchings_.rend() ? nullptr : &*found;
  }

  void jump(const std::string& word) {
    const Truth runs = active();
    // Such an exit mostly follows a check of the arguments, which a real run passes.
    if (word == "exit" && (runs != kYes || !has_launched_)) return;
    Branching* open = innermost(word == "exit"     ? Scope::kShell
                                : word == "return" ? Scope::kFunction
                                                   : Scope::kLoop);
    if (open == nullptr) return;
    Truth& is_left = word == "continue" ? open->is_round_left : open->is_left;
    is_left = std::max(is_left, runs);
  }

  std::string value_of(const std::string& name) const {
    const Words* value = variables_.find(name);
    return value == nullptr ? "" : fmt::format("{}", fmt::join(*value, " "));
  }

  void run(const Block& block) {
    constexpr size_t kDeepest = 16;
    constexpr int64_t kMostCommands = 100'000;
    if (files_.size() == kDeepest) return;
    files_.push_back(block.file);
    const size_t outside = branchings_.size();
    Ending before = Ending::kPlain;
    for (size_t at = 0; at < block.commands.size(); ++at) {
      if (++commands_run_ > kMostCommands) fail("it runs more than {} commands", kMostCommands);
      const ShellCommand& command = block.commands[at];
      if (command.words.size() == 2 && command.words[0] == "function") {
        at = define(block, at);
      } else if (command.words == Words{"done"} && branchings_.size() > outside &&
                 branchings_.back().body > 0 && next_round()) {
        at = branchings_.back().body;
      } else if (!follow_case(command) && !follow_keyword(command, outside, before)) {
        run_in_list(command, before);
      } else if (command.words == Words{"do"} && branchings_.size() > outside) {
        branchings_.back().body = at;
      }
      if (command.ending == Ending::kCaseBranch && branchings_.size() > outside)
        branchings_.back().wants_pattern = true;
      before = command.ending;
    }
    while (branchings_.size() > outside) close_scope();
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

  Truth condition_after(Ending before) const {
    return before == Ending::kAnd ? status_ : before == Ending::kOr ? negated(status_) : kYes;
  }

  void run_in_list(const ShellCommand& command, Ending before) {
    const Truth earlier = status_;
    const Truth runs = std::min(active(), condition_after(before));
    if (runs == kNo) return;
    branchings_.push_back({runs, runs});
    const Truth status = run_simple(command);
    branchings_.pop_back();
    status_ = before == Ending::kAnd  ? std::min(earlier, status)
              : before == Ending::kOr ? std::max(earlier, status)
                                      : status;
  }

  bool follow_case(const ShellCommand& command) {
    if (!branchings_.back().wants_pattern || command.words.empty() || command.words[0] == "esac")
      return false;
    Branching& open = branchings_.back();
    matched_ = std::max(matched_, matches_pattern(open.subject, variables_.text(command.words[0])));
    open.wants_pattern = command.ending == Ending::kPipe;
    if (!open.wants_pattern) enter_branch(std::exchange(matched_, kNo));
    return true;
  }

  void enter_branch(Truth condition) {
    Branching& open = branchings_.back();
    open.now = std::min({open.outer, negated(open.taken), condition});
    open.taken = std::max(open.taken, condition);
  }

  bool follow_keyword(const ShellCommand& command, size_t outside, Ending before) {
    if (command.words.empty()) return true;
    const std::string& word = command.words[0];
    if (is_one_of(word, "if while until for case { (")) {
      open_scope(word == "("                          ? Scope::kShell
                 : is_one_of(word, "while until for") ? Scope::kLoop
                                                      : Scope::kNone,
                 std::min(active(), condition_after(before)));
      branchings_.back().is_until = word == "until";
      if (word == "for") begin_loop(command);
      if (word == "case" && command.words.size() > 1) {
        branchings_.back().subject = variables_.text(command.words[1]);
        branchings_.back().wants_pattern = true;
      }
      return true;
    }
    if (!is_one_of(word, "then do elif else fi done esac } )")) return false;
    if (branchings_.size() <= outside) return true;
    Branching& open = branchings_.back();
    if (word == "then" || word == "do") enter_branch(open.is_until ? kMaybe : status_);
    if (word == "elif" || word == "else") open.now = std::min(open.outer, negated(open.taken));
    if (is_one_of(word, "fi done esac } )")) close_scope();
    return true;
  }

  bool next_round() {
    Branching& loop = branchings_.back();
    if (loop.values.empty() || loop.now == kNo || loop.is_left == kYes) return false;
    loop.is_round_left = kNo;
    variables_.set(loop.counter, {loop.values.front()});
    loop.values.pop_front();
    return true;
  }

  void begin_loop(const ShellCommand& command) {
    if (command.words.size() < 2) return;
    const Words values = command.words.size() < 3 ? *variables_.find("@")
                                                  : fields_of(std::span(command.words).subspan(3));
    status_ = command.words[1].starts_with("((") ? kMaybe : values.empty() ? kNo : kYes;
    branchings_.back().counter = command.words[1];
    branchings_.back().values.assign(values.begin(), values.end());
    next_round();
  }

  std::string source_of(const ShellCommand& command, size_t word) const {
    if (!evaluated_at_.empty()) return evaluated_at_;
    return fmt::format("{}:{}", files_.back().filename().string(), command.lines[word]);
  }

  Words fields_of(std::span<const std::string> words) {
    Words fields;
    for (const std::string& word : words) {
      for (std::string& field : variables_.fields(word)) fields.push_back(std::move(field));
    }
    return fields;
  }

  Words array_items(std::string_view brackets) {
    Words words;
    for (const ShellCommand& line : shell_commands(brackets.substr(1, brackets.size() - 2)))
      words.insert(words.end(), line.words.begin(), line.words.end());
    return fields_of(words);
  }

  void assign(std::string_view word, const std::string& source) {
    const std::string name(word.substr(0, assigned_length(word)));
    const bool appends = word[name.size()] == '+';
    const std::string_view right = word.substr(word.find('=') + 1);
    const Words old = variables_.find(name) != nullptr ? *variables_.find(name) : Words();
    Words value;
    if (right.starts_with('(') && right.ends_with(')')) {
      value = array_items(right);
      for (const std::string& item : value) {
        const size_t end = item.starts_with('[') ? item.find("]=") : std::string::npos;
        if (end != std::string::npos)
          variables_.set(name + item.substr(0, end + 1), {item.substr(end + 2)});
      }
      const bool has_old =
          std::search(value.begin(), value.end(), old.begin(), old.end()) != value.end();
      if (appends || (active() == kMaybe && !has_old))
        value.insert(value.begin(), old.begin(), old.end());
    } else {
      value = {(appends ? value_of(name) : "") + variables_.text(right)};
      if (active() == kMaybe && !appends) value = {either(value_of(name), value[0])};
    }
    variables_.set(name, std::move(value));
    assigned_[name] = source;
    if (exports_all_) exported_[name] = source;
  }

  void declare(const ShellCommand& command) {
    bool exports = command.words[0] == "export";
    for (size_t at = 1; at < command.words.size(); ++at) {
      const std::string& word = command.words[at];
      const size_t length = assigned_length(word);
      exports = exports || word == "-x";
      Branching* call = command.words[0] == "local" ? innermost(Scope::kFunction) : nullptr;
      if (const std::string name = length > 0 ? word.substr(0, length) : word;
          call != nullptr && name != "@") {
        const Words* old = variables_.find(name);
        call->hidden.try_emplace(name, old != nullptr ? std::optional(*old) : std::nullopt);
      }
      if (length > 0) assign(word, source_of(command, at));
      if (exports && !word.starts_with('-'))
        exported_[length > 0 ? word.substr(0, length) : word] = source_of(command, at);
      if (command.words[0] == "unset" && word != "@") variables_.unset(word);
    }
  }

  Truth run_simple(const ShellCommand& command) {
    const Words& words = command.words;
    if (is_one_of(words[0], "export declare typeset local readonly unset")) {
      declare(command);
      return kYes;
    }
    if (is_one_of(words[0], "break continue return exit")) {
      jump(words[0]);
      return kMaybe;
    }
    if (words[0] == "[[") return test_without_splitting(words);
    if (!command.document.empty() && take_document(command)) return kMaybe;
    if (words[0].starts_with("((")) return run_arithmetic(words[0]);
    if (change_variables(words)) return kMaybe;
    const auto first = static_cast<size_t>(
        std::ranges::find_if(words, [](const auto& word) { return assigned_length(word) == 0; }) -
        words.begin());
    std::vector<Argument> arguments;
    for (size_t at = 0; at < words.size(); ++at) {
      const std::string source = source_of(command, at);
      if (first == words.size()) {
        assign(words[at], source);
        continue;
      }
      for (std::string& text :
           at < first ? Words{variables_.text(words[at])} : variables_.fields(words[at])) {
        if (!trimmed(text).empty() || words[0] == "[" || words[at].size() > 2)
          arguments.push_back({std::move(text), source});
      }
    }
    std::erase_if(arguments, [](const Argument& word) { return word.text == "\\"; });
    return arguments.size() > first ? run_expanded(arguments, first) : kYes;
  }

  Truth run_arithmetic(std::string_view word) {
    if (variables_.assign_arithmetic(word.substr(2, word.size() - 4))) return kMaybe;
    const std::string value = variables_.arithmetic(word);
    return is_hidden(value) ? kMaybe : value == "0" ? kNo : kYes;
  }

  // The ways to set a variable, other than by name=value.
  bool change_variables(const Words& words) {
    const std::string& first = words[0];
    const auto rest = std::span(words).subspan(1);
    if (first == "let") {
      for (const std::string& word : rest) variables_.assign_arithmetic(word);
    } else if (is_one_of(first, "read mapfile readarray") ||
               (first == "printf" && !rest.empty() && rest[0] == "-v")) {
      for (const std::string& word : rest) {
        if (std::ranges::all_of(word, is_name_letter)) variables_.set(word, {unknown(word)});
      }
    } else if (first == "shift") {
      Words arguments = *variables_.find("@");
      const int64_t count = rest.empty() ? 1 : parse_index(rest[0]).value_or(1);
      arguments.erase(arguments.begin(),
                      arguments.begin() + std::min(count, std::ssize(arguments)));
      variables_.set("@", std::move(arguments));
    } else if (first == "set" && !rest.empty() && rest[0] == "--") {
      variables_.set("@", fields_of(rest.subspan(1)));
    } else if (const size_t end = first.find("]="); end != std::string::npos && rest.empty()) {
      assign_element(first.substr(0, first.find('[')), first, end);
    } else {
      return false;
    }
    return true;
  }

  void assign_element(const std::string& name, std::string_view word, size_t end) {
    if (name.size() >= end) return;
    const std::string key = variables_.text(word.substr(name.size() + 1, end - name.size() - 1));
    const std::string value = variables_.text(word.substr(end + 2));
    const std::optional<int64_t> index = parse_index(variables_.arithmetic(key));
    if (!index) return variables_.set(name + "[" + key + "]", {value});
    const Words* old = variables_.find(name);
    Words items = old != nullptr ? *old : Words();
    if (*index < std::ssize(items)) {
      items[static_cast<size_t>(*index)] = value;
    } else {
      items.push_back(value);
    }
    variables_.set(name, std::move(items));
  }

  bool take_document(const ShellCommand& command) {
    const Words& words = command.words;
    const std::string source = source_of(command, 0);
    const std::string text = variables_.text(command.document);
    if (words[0] == "read") {
      variables_.set(words.back(), {std::string(trimmed(text))});
    } else if (is_one_of(words[0], "bash sh sbatch ssh")) {
      evaluate(text, source);
    } else if (is_one_of(words[0], "cat tee")) {
      const std::string file = variables_.text(words[0] == "tee" ? words.back() : command.output);
      try {
        for (Entry& entry : document_settings(text, file, source))
          written_.push_back(std::move(entry));
      } catch (const Error& error) {
        found_.problems.push_back(
            fmt::format("{}: the here-document cannot be read: {}", source, error.what()));
      }
    } else {
      return false;
    }
    return true;
  }

  Truth test_without_splitting(const Words& words) {
    Words operands;
    for (size_t at = 1; at + 1 < words.size(); ++at) operands.push_back(variables_.text(words[at]));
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
    if (name == "set") follow_options(rest);
    take_login(rest, arguments[first].source);
    if (is_one_of(name, "true : cd mkdir echo set")) return kYes;
    if (name.starts_with("--")) {
      found_.problems.push_back(fmt::format(
          "{}: the line begins with an option, which the shell gives to no command; the line "
          "before it must end in a backslash",
          arguments[first].source));
    } else if (functions_.contains(name)) {
      call(Scope::kFunction, rest, [&, body = functions_[name]] { run(body); });
    } else if (name == "eval") {
      evaluate(fmt::format("{}", fmt::join(rest, " ")), arguments[first].source);
    } else if (!launch(arguments) && !is_chore(name) && !run_script(arguments.subspan(first))) {
      take_other(arguments, first);
    }
    return kMaybe;
  }

  void follow_options(const Words& options) {
    for (size_t at = 0; at < options.size(); ++at) {
      const std::string& word = options[at];
      const bool is_named = at + 1 < options.size() && options[at + 1] == "allexport";
      if ((word.starts_with('-') || word.starts_with('+')) && (is_named || holds(word, "a")))
        exports_all_ = word.starts_with('-');
    }
  }

  // As in `wandb login KEY`, whose key may be given to the program too.
  void take_login(const Words& words, const std::string& source) {
    if (words.size() > 1 && words[0] == "login" && !words.back().starts_with('-') &&
        !is_hidden(words.back()))
      found_.secrets.push_back({"password", words.back(), source});
  }

  template <typename Work>
  void call(Scope scope, const Words& arguments, Work work) {
    const Words kept = *variables_.find("@");
    open_scope(scope, active());
    variables_.set("@", arguments);
    work();
    close_scope();
    variables_.set("@", kept);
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
    const bool is_certain = !is_hidden(name) && active() == kYes;
    if (holds(name, kUnknown)) name.erase(0, name.find_first_not_of('/', name.rfind('>') + 1));
    if (name.empty() || name.front() == '/') return false;
    for (const Path& path : {files_.back().parent_path() / name, Path(name)}) {
      std::error_code error;
      if (!std::filesystem::is_regular_file(path, error)) continue;
      call(scope, arguments, [&] { read(script_text(path), path); });
      return true;
    }
    if (is_certain && name.ends_with(".sh") && !name.starts_with('~'))
      found_.problems.push_back(fmt::format("{}: {} is not there, and may hold settings", source,
                                            Path(name).filename().string()));
    return false;
  }

  bool launch(Arguments command) {
    const std::optional<size_t> start = find_launcher(command);
    if (!start || holds(command[*start].text, " ")) return false;
    take_launch(command.first(*start), launch_settings(command.subspan(*start)));
    return true;
  }

  void take_launch(Arguments before, Entries settings) {
    has_launched_ = true;
    take_exports();
    for (const auto& [word, source] : before) {
      if (const size_t length = assigned_length(word))
        found_.exports.push_back({word.substr(0, length), word.substr(length + 1), source});
    }
    take(job_size_settings(before));
    take(std::move(settings));
  }

  // With no launcher in the script, any command with long options is taken for the program.
  void take_other(Arguments command, size_t first) {
    Entries options = long_options(command.subspan(first));
    if (has_hyperparameter(options)) return take_launch(command.first(first), std::move(options));
    others_.insert(others_.end(), options.begin(), options.end());
  }

  void take_exports() {
    for (const auto& [name, source] : exported_) {
      if (variables_.find(name) != nullptr)
        found_.exports.push_back({name, value_of(name), source});
    }
  }

  ShellVariables variables_;
  std::deque<std::vector<ShellCommand>> scripts_;
  std::map<std::string, Block> functions_;
  std::vector<Path> files_;
  std::vector<Branching> branchings_;
  Truth status_ = kYes;
  Truth matched_ = kNo;  // By the patterns of a branch so far.
  std::string evaluated_at_;
  int64_t commands_run_ = 0;

  std::map<std::string, std::string> assigned_;  // Each name's source.
  std::map<std::string, std::string> exported_;
  bool exports_all_ = false;
  bool has_launched_ = false;
  Entries others_;
  Entries written_;  // By here-documents.
  FileSettings found_;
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
