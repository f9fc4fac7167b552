#pragma once

// A shell's script runs `tensorprobe --complete WORD...` with the words up to the cursor, so it
// stays right when flags are added. If that prints nothing, the shell offers files.

#include "tensorprobe/cli/parsers.h"

namespace tensorprobe {

// The command that prints such a script.
Command add_completion(CLI::App& app);

bool is_completing(const std::vector<std::string>& arguments);
ExitStatus print_completions(const CLI::App& app, const std::vector<std::string>& arguments);

}  // namespace tensorprobe
