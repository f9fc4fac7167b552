#pragma once

// A shell's variables, and the expansion of words. No command is ever run.

#include <map>
#include <optional>

#include "tensorprobe/setup/entry.h"
#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {

// The mark for a value that depends on `cause`. It is one word.
std::string unknown(std::string_view cause);

class ShellVariables {
 public:
  using Values = std::map<std::string, Words>;

  // The environment has been cleaned. What was withheld from it is unknown here.
  explicit ShellVariables(const Entries& environment);

  // A scalar is a list of one, and "@" holds the arguments. A map's member goes by "name[key]".
  // Null if it is not set.
  const Words* find(const std::string& name) const;
  void set(const std::string& name, Words value);
  void unset(const std::string& name) { values_.erase(name); }

  // What a subshell does to variables ends with it.
  Values saved();
  void restore(Values values) { values_ = std::move(values); }

  // These throw if the script expands beyond all reason.
  Words fields(std::string_view word);
  std::string text(std::string_view word);  // As in an assignment: it is not split.
  std::string arithmetic(std::string_view expression);

  // What `let` and (( )) do with `n = 2 * m`, `n += 2` or `n++`. False if it assigns nothing.
  bool assign_arithmetic(std::string_view expression);

  // The values that secret names were given. Those names hold a mark in their place.
  const Entries& secrets() const { return secrets_; }

 private:
  class Fields;

  void expand(std::string_view word, bool is_quoted, Fields& out);
  size_t expand_dollar(std::string_view rest, bool is_quoted, Fields& out);
  void expand_braces(std::string_view inside, bool is_quoted, Fields& out);
  Words edited(const Words& values, std::string_view edit);
  std::optional<Words> look_up(const std::string& name, std::string_view index);
  void spend(size_t bytes);
  std::string substitution(std::string_view command);
  std::string path_from(const Words& command);

  Values values_;
  Entries secrets_;
  int depth_ = 0;
  size_t expanded_bytes_ = 0;
};

}  // namespace tensorprobe::setup
