#pragma once

// Which of a script's commands run: its branches, loops, calls and jumps.

#include <deque>
#include <functional>

#include "tensorprobe/setup/shell_state.h"
#include "tensorprobe/setup/shell_syntax.h"

namespace tensorprobe::setup {

// What break, return and exit leave. A file that is sourced counts as a function.
enum class Scope : uint8_t { kNone, kLoop, kFunction, kShell };

class ShellFlow {
 public:
  explicit ShellFlow(ShellState& state);

  // Whether a command at this point runs.
  Truth active() const;

  size_t depth() const { return branchings_.size(); }
  void open_scope(Scope scope, Truth runs);
  void close_scope();

  // If the command at `at` is a keyword or a pattern, the place after which to go on. `outside` is
  // the depth at which its block began.
  std::optional<size_t> follow(const ShellCommand& command, size_t at, size_t outside,
                               Ending before);

  // Runs any other command, unless the && or || before it says otherwise.
  void run_in_list(Ending before, const std::function<Truth()>& run);

  void end_case_branch() { branchings_.back().wants_pattern = true; }

  // By break, continue, return or exit.
  void jump(const std::string& word);

  void make_local(const std::string& name);

 private:
  // An if, a loop, a case or a call. Each branch that may be taken is read, and a `while`'s body
  // once.
  struct Branching {
    Truth outer;
    Truth now;
    Scope scope = Scope::kNone;
    Truth is_left = Truth::kNo;
    Truth is_round_left = Truth::kNo;  // By continue.
    Truth taken = Truth::kNo;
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
    ShellState::Sources exported;
  };

  Branching* innermost(Scope scope);
  Truth condition_after(Ending before) const;
  bool follow_case(const ShellCommand& command);
  bool follow_keyword(const ShellCommand& command, size_t outside, Ending before);
  void enter_branch(Truth condition);
  void begin_loop(const ShellCommand& command);
  bool next_round();

  ShellState& state_;
  std::vector<Branching> branchings_;
  Truth status_ = Truth::kYes;
  Truth matched_ = Truth::kNo;  // By the patterns of a branch so far.
};

}  // namespace tensorprobe::setup
