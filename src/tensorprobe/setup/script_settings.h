#pragma once

// Gathers the settings from the commands that a script would run.

#include "tensorprobe/setup/launch_command.h"
#include "tensorprobe/setup/shell_script.h"
#include "tensorprobe/setup/shell_state.h"

namespace tensorprobe::setup {

class ScriptSettings {
 public:
  explicit ScriptSettings(const ShellState& state) : state_(state) {}

  // False if the command has no launcher.
  bool launch(std::span<const Argument> command);
  bool has_launched() const { return has_launched_; }

  // With no launcher in the script, any command with long options is taken for the program.
  void take_other(std::span<const Argument> command, size_t first);

  // As in `wandb login KEY`, whose key may be given to the program too.
  void take_login(const Words& words, const std::string& source);

  void take_document(std::string_view text, std::string_view file, const std::string& source);
  void add_problem(std::string problem) { found_.problems.push_back(std::move(problem)); }

  FileSettings result(Entries job_size);

 private:
  void take(Entries entries);
  void take_launch(std::span<const Argument> before, Entries settings);
  void take_exports();

  const ShellState& state_;
  bool has_launched_ = false;
  Entries others_;
  Entries written_;  // By here-documents.
  FileSettings found_;
};

}  // namespace tensorprobe::setup
