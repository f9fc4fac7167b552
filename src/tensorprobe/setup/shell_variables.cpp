#include "tensorprobe/setup/shell_variables.h"

#include <fmt/format.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/shell_arithmetic.h"
#include "tensorprobe/setup/shell_edit.h"
#include "tensorprobe/setup/shell_syntax.h"

namespace tensorprobe::setup {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kBlanks = " \t\n";

size_t name_length(std::string_view text) {
  if (text.empty()) return 0;
  if (is_digit(text[0]) || holds("@*#?$!", text.substr(0, 1))) return 1;
  return static_cast<size_t>(std::ranges::find_if_not(text, is_name_letter) - text.begin());
}

// An optional block of options is usually left unset on purpose.
bool names_options(std::string_view name) {
  return has_any(words_of(name), "args opts options flags extra");
}

std::string joined(const Words& words) { return fmt::format("{}", fmt::join(words, " ")); }

std::string length_of(const Words& values, std::string_view index) {
  if (index == "@") return std::to_string(values.size());
  const std::string text = joined(values);
  return is_hidden(text) ? unknown("length") : std::to_string(text.size());
}

}  // namespace

class ShellVariables::Fields {
 public:
  explicit Fields(bool splits) : splits_(splits) {}

  void add_literal(std::string_view text) {
    if (!is_open_) words_.emplace_back();
    is_open_ = true;
    words_.back() += text;
  }

  void add_unquoted(std::string_view text) {
    for (const char letter : text) {
      if (splits_ && kBlanks.find(letter) != kNone) {
        is_open_ = false;
      } else {
        add_literal({&letter, 1});
      }
    }
  }

  void add(const Words& values, bool is_quoted) {
    for (const std::string& value : values) {
      if (&value != values.data()) add_unquoted(" ");
      is_quoted ? add_literal(value) : add_unquoted(value);
    }
  }

  Words take() { return std::move(words_); }

 private:
  bool splits_;
  bool is_open_ = false;
  Words words_;
};

std::string unknown(std::string_view cause) {
  std::string text(cause);
  for (size_t at = text.find(kUnknown); at != kNone; at = text.find(kUnknown, at))
    text.erase(at, kUnknown.size());
  std::erase_if(text, [](char letter) { return holds(" \t\n<>$`'\"\\", {&letter, 1}); });
  return fmt::format("{}{}>", kUnknown, text);
}

ShellVariables::ShellVariables(const Entries& environment) {
  for (const auto& [name, value, source] : environment) {
    values_[name] = {value == kWithheld && !names_secret(name) ? unknown(name) : value};
  }
  values_["@"] = {};
}

const Words* ShellVariables::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

void ShellVariables::set(const std::string& name, Words value) {
  for (std::string& item : value) {
    // A block such as AUTH_ARGS is judged option by option.
    const bool is_block = names_options(name) ? trimmed(item).starts_with('-')
                                              : trimmed(item).starts_with("--") &&
                                                    (value.size() > 1 || holds(item, " "));
    if (is_block || !is_secret(name, item)) continue;
    secrets_.push_back({name, std::exchange(item, std::string(kWithheld))});
  }
  values_[name] = std::move(value);
}

ShellVariables::Values ShellVariables::saved() {
  for (const auto& [name, value] : values_) spend(name.size() + joined(value).size());
  return values_;
}

Words ShellVariables::fields(std::string_view word) {
  Fields out(true);
  expand(word, false, out);
  return out.take();
}

std::string ShellVariables::text(std::string_view word) {
  Fields out(false);
  expand(word, false, out);
  return joined(out.take());
}

void ShellVariables::expand(std::string_view word, bool is_quoted, Fields& out) {
  constexpr int kDeepest = 64;
  if (++depth_ > kDeepest) fail("its substitutions are nested more than {} deep", kDeepest);
  while (!word.empty()) {
    const char letter = word.front();
    size_t length = 1;
    if (letter == '$' || letter == '`') {
      length = expand_dollar(word, is_quoted, out);
    } else if (letter == '\\' && word.size() > 1 &&
               (!is_quoted || holds("$`\"\\\n", word.substr(1, 1)))) {
      length = 2;
      if (word[1] != '\n') out.add_literal(word.substr(1, 1));
    } else if (letter == '"' || (letter == '\'' && !is_quoted)) {
      length = std::min(construct_end(word, 0), word.size());
      const std::string_view inside = word.substr(1, length - 2);
      letter == '"' && !inside.empty() ? expand(inside, true, out) : out.add_literal(inside);
    } else {
      is_quoted ? out.add_literal({&letter, 1}) : out.add_unquoted({&letter, 1});
    }
    word.remove_prefix(length);
  }
  --depth_;
}

size_t ShellVariables::expand_dollar(std::string_view rest, bool is_quoted, Fields& out) {
  const size_t opening = rest.starts_with('`')                              ? 1
                         : rest.starts_with("${") || rest.starts_with("$(") ? 2
                                                                            : 0;
  const size_t end = opening > 0 ? construct_end(rest, 0) : kNone;
  if (end == kNone) {
    const size_t length = name_length(rest.substr(1));
    length > 0 ? expand_braces(rest.substr(1, length), is_quoted, out) : out.add_literal("$");
    return length + 1;
  }
  const std::string_view inside = rest.substr(opening, end - opening - 1);
  if (rest.starts_with("${")) {
    expand_braces(inside, is_quoted, out);
  } else {
    out.add({rest.starts_with("$((") ? arithmetic(inside) : substitution(inside)}, is_quoted);
  }
  return end;
}

std::optional<Words> ShellVariables::look_up(const std::string& name, std::string_view index) {
  if (!index.empty()) {
    if (const Words* member = find(name + "[" + text(index) + "]")) return *member;
  }
  if (name == "#") return Words{std::to_string(values_["@"].size())};
  const std::optional<int64_t> position = parse_index(name);
  const Words* values = find(position || name == "*" ? "@" : name);
  if (values == nullptr) return std::nullopt;
  for (const std::string& value : *values) spend(value.size());
  if (name == "@" || index == "@") return *values;
  if (name == "*" || index == "*") return Words{joined(*values)};
  const int64_t at = position        ? *position - 1
                     : index.empty() ? 0
                                     : parse_index(arithmetic(index)).value_or(-1);
  if (at < 0 || at >= std::ssize(*values)) return std::nullopt;
  return Words{(*values)[static_cast<size_t>(at)]};
}

void ShellVariables::expand_braces(std::string_view inside, bool is_quoted, Fields& out) {
  const bool counts = inside.size() > 1 && inside.starts_with('#');
  std::string_view rest = inside.substr(counts ? 1 : 0);
  const std::string name(rest.substr(0, name_length(rest)));
  rest.remove_prefix(name.size());
  std::string_view index;
  if (const size_t end = rest.find(']'); rest.starts_with('[') && end != kNone) {
    index = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
  }
  const std::optional<Words> value = look_up(name, index);
  const bool has_colon = rest.starts_with(':');
  const bool is_set = value && !(has_colon && joined(*value).empty());
  const char sign = rest.size() > size_t{has_colon} ? rest[size_t{has_colon}] : ' ';
  const std::string_view operand = rest.substr(std::min(rest.size(), size_t{has_colon} + 1));
  if (sign == '=' && !is_set) {
    set(name, {text(operand)});
    return out.add(values_[name], is_quoted);
  }
  if (sign == '-' && !is_set && is_secret(name, operand)) return out.add_literal(kWithheld);
  if ((sign == '-' && !is_set) || (sign == '+' && is_set)) return expand(operand, is_quoted, out);
  if (sign == '+' || (!value && names_options(name))) return;
  if (!value) return out.add_literal(unknown(name));
  if (counts) return out.add_literal(length_of(*value, index));
  out.add(rest.empty() || holds("-=?", {&sign, 1}) ? *value : edited(*value, rest), is_quoted);
}

Words ShellVariables::edited(const Words& values, std::string_view edit) {
  const std::string expanded = text(edit);
  Words results;
  for (const std::string& value : values) {
    const bool is_known = !is_hidden(value + expanded) && (values.size() == 1 || edit[0] != ':');
    const std::optional<std::string> result = is_known ? shell_edit(value, expanded) : std::nullopt;
    results.push_back(result ? *result : unknown(value + expanded));
    spend(results.back().size());
  }
  return results;
}

void ShellVariables::spend(size_t bytes) {
  constexpr size_t kMostExpandedBytes = 16 * kMiB;
  expanded_bytes_ += bytes + sizeof(std::string);
  if (expanded_bytes_ > kMostExpandedBytes) fail("its variables expand too far");
}

bool ShellVariables::assign_arithmetic(std::string_view expression) {
  std::string plain(expression);
  std::erase_if(plain, [](char letter) { return holds(" \t\"'", {&letter, 1}); });
  if (plain.starts_with("++") || plain.starts_with("--"))
    plain = plain.substr(2) + plain.substr(0, 2);
  const std::string name = plain.substr(0, name_length(plain));
  std::string rest = plain.substr(name.size());
  if (rest == "++" || rest == "--") rest = rest.substr(1) + "=1";
  const size_t sign = rest.find('=');
  if (name.empty() || sign > 1 || rest.starts_with("==") || holds("<>!", rest.substr(0, 1)))
    return false;
  const std::string right = rest.substr(sign + 1);
  set(name, {arithmetic(sign == 0 ? right : fmt::format("{}{}({})", name, rest[0], right))});
  return true;
}

std::string ShellVariables::arithmetic(std::string_view expression) {
  const std::string expanded = text(expression);
  std::string numbers;
  for (std::string_view rest = expanded; !rest.empty();) {
    const size_t length = is_name_letter(rest[0]) ? name_length(rest) : 1;
    const std::string piece(rest.substr(0, length));
    const Words* value = is_name_letter(rest[0]) ? find(piece) : nullptr;
    numbers +=
        value != nullptr && !value->empty() ? "(" + value->front().substr(0, 64) + ")" : piece;
    rest.remove_prefix(length);
  }
  const std::optional<int64_t> value = shell_arithmetic(numbers);
  return value ? std::to_string(*value) : unknown(numbers);
}

// What dirname, realpath, readlink and `cd x; pwd` print.
std::string ShellVariables::path_from(const Words& command) {
  const std::string path = text(command.back());
  if (command.front() != "dirname")
    return path.starts_with('/') || path.starts_with('<') ? path : unknown("PWD") + "/" + path;
  const size_t slash = path.rfind('/');
  if (slash != kNone && path.find('>', slash) == kNone && path.substr(slash) != "/..")
    return path.substr(0, slash);
  if (path == unknown("0") || path == unknown("BASH_SOURCE")) return unknown("dirname");
  return is_hidden(path) ? path + "/.." : ".";
}

// A command's arguments may be secrets, so only the numbers that go into it are kept.
std::string ShellVariables::substitution(std::string_view command) {
  const Words words = split(command, kBlanks);
  if (words.empty()) return {};
  const std::string_view arguments = trimmed(command).substr(words.front().size());
  if (words.front() == "cat" && holds(arguments, "<<")) {
    const std::vector<ShellCommand> commands = shell_commands(command);
    if (commands.size() == 1) return std::string(trimmed(text(commands.front().document)));
  }
  if (words.front() == "expr") return arithmetic(arguments);
  if (is_one_of(words.front(), "dirname realpath readlink cd")) {
    const std::vector<ShellCommand> commands = shell_commands(command);
    const bool is_path =
        words.front() == "cd"
            ? commands.size() == 2 && commands.back().words.size() <= 2 && holds(command, "pwd")
            : commands.size() == 1;
    if (is_path && commands.front().words.size() > 1) return path_from(commands.front().words);
    return unknown("path");
  }
  std::string cause = text(words.front());
  if (cause == "basename" && words.size() == 2) {
    const std::string path = text(words[1]);
    std::string name = path.substr(path.rfind('/') + 1);
    if (!name.empty() && !is_hidden(name) && !holds(name, ">")) return name;
  }
  if (!is_one_of(cause, "echo bc awk python python3 seq printf")) return unknown(cause);
  const std::string expanded = text(arguments);
  if (cause == "echo" && !holds(expanded, "|")) return std::string(trimmed(expanded));
  for (const std::string& piece : split(expanded, " \t\n*/+(){},;=")) {
    if (parse_number(piece)) cause += "," + piece;
  }
  return unknown(cause);
}

}  // namespace tensorprobe::setup
