#pragma once

// What a script has assigned and exported, and the commands that change it.

#include "tensorprobe/setup/shell_condition.h"
#include "tensorprobe/setup/shell_variables.h"

namespace tensorprobe::setup {

// The length of the name in NAME=value or NAME+=value; else 0.
size_t assigned_length(std::string_view word);

class ShellState {
 public:
  using Sources = std::map<std::string, std::string>;  // Of each name.

  explicit ShellState(const Entries& environment) : variables_(environment) {}

  ShellVariables& variables() { return variables_; }
  const ShellVariables& variables() const { return variables_; }
  const Sources& assigned() const { return assigned_; }
  Sources& exported() { return exported_; }
  const Sources& exported() const { return exported_; }

  std::string value_of(const std::string& name) const;
  Words fields_of(std::span<const std::string> words);

  void assign(std::string_view word, const std::string& source, Truth runs);

  // The ways to set a variable, other than by name=value. False if the command is none of them.
  bool change_variables(const Words& words);

  // Those of `set`.
  void follow_options(const Words& options);

 private:
  Words array_items(std::string_view brackets);
  void assign_element(const std::string& name, std::string_view word, size_t end);

  ShellVariables variables_;
  Sources assigned_;
  Sources exported_;
  bool exports_all_ = false;
};

}  // namespace tensorprobe::setup
