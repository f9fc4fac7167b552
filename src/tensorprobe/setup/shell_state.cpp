#include "tensorprobe/setup/shell_state.h"

#include <fmt/format.h>

#include "tensorprobe/base/number.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/shell_syntax.h"

namespace tensorprobe::setup {
namespace {

using enum Truth;

// What a variable holds after an assignment that may or may not have happened.
std::string either(const std::string& old, const std::string& assigned) {
  const bool is_block = old.starts_with('-') || holds(old, " ") || holds(assigned, " ");
  if (old.empty() || old == assigned || (is_block && holds(assigned, old))) return assigned;
  return is_block ? old + " " + assigned : unknown(old + "|" + assigned);
}

}  // namespace

size_t assigned_length(std::string_view word) {
  const auto length =
      static_cast<size_t>(std::ranges::find_if_not(word, is_name_letter) - word.begin());
  const std::string_view rest = word.substr(length);
  return rest.starts_with('=') || rest.starts_with("+=") ? length : 0;
}

std::string ShellState::value_of(const std::string& name) const {
  const Words* value = variables_.find(name);
  return value == nullptr ? "" : fmt::format("{}", fmt::join(*value, " "));
}

Words ShellState::fields_of(std::span<const std::string> words) {
  Words fields;
  for (const std::string& word : words) {
    for (std::string& field : variables_.fields(word)) fields.push_back(std::move(field));
  }
  return fields;
}

Words ShellState::array_items(std::string_view brackets) {
  Words words;
  for (const ShellCommand& line : shell_commands(brackets.substr(1, brackets.size() - 2)))
    words.insert(words.end(), line.words.begin(), line.words.end());
  return fields_of(words);
}

void ShellState::assign(std::string_view word, const std::string& source, Truth runs) {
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
    if (appends || (runs == kMaybe && !has_old))
      value.insert(value.begin(), old.begin(), old.end());
  } else {
    value = {(appends ? value_of(name) : "") + variables_.text(right)};
    if (runs == kMaybe && !appends) value = {either(value_of(name), value[0])};
  }
  variables_.set(name, std::move(value));
  assigned_[name] = source;
  if (exports_all_) exported_[name] = source;
}

bool ShellState::change_variables(const Words& words) {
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
    arguments.erase(arguments.begin(), arguments.begin() + std::min(count, std::ssize(arguments)));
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

void ShellState::assign_element(const std::string& name, std::string_view word, size_t end) {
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

void ShellState::follow_options(const Words& options) {
  for (size_t at = 0; at < options.size(); ++at) {
    const std::string& word = options[at];
    const bool is_named = at + 1 < options.size() && options[at + 1] == "allexport";
    if ((word.starts_with('-') || word.starts_with('+')) && (is_named || holds(word, "a")))
      exports_all_ = word.starts_with('-');
  }
}

}  // namespace tensorprobe::setup
