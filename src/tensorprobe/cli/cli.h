#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {

struct Launch;

// As diff's.
enum ExitStatus : int { kNothingFound = 0, kSomethingFound = 1, kCouldNotJudge = 2 };

// What the commands need Python for.
struct Framework {
  // Records the demo's model, and returns the path of the module that has the planted bug.
  std::function<std::string(const Path& dump, bool is_target)> record_demo;
  // Holds the sitecustomize.py that starts recording in a Python process.
  Path startup_folder;
  // Turns the alias on or off, perhaps by force, and says what it has done.
  std::function<std::string(bool is_on, bool is_forced)> set_alias;
  // Starts a process that replays calls; see check/worker_pool.h.
  std::vector<std::string> worker_command;
  // Whether the command was called by that alias. msprobe's scripts take only 0 for success.
  bool is_msprobe = false;
  // The version of each of Python's packages, by name.
  std::function<Json()> installed_packages;
  // Set if torchrun has started this very command.
  const Launch* launch = nullptr;
};

// `arguments` are without the program's name. Errors are printed, never thrown.
int run_cli(const std::vector<std::string>& arguments, const Framework& framework);

}  // namespace tensorprobe
