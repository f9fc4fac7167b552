#pragma once

// Cuts a shell script into simple commands. Nothing is expanded yet.

#include <cstdint>

#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {

enum class Ending : uint8_t { kPlain, kAnd, kOr, kPipe, kParenthesis, kCaseBranch };

// A keyword that leads into another command, such as `then`, is a command by itself. `f()` becomes
// `function f`. A subshell's ( and ) are commands too. Comments and redirections are left out.
struct ShellCommand {
  Words words;
  std::vector<int64_t> lines;  // Of each word.
  Ending ending = Ending::kPlain;
  std::string document;  // Its here-document, as a quoted word.
  std::string output;    // The word after its >.
};

// Throws, with the line, if a quote or a bracket is not closed.
std::vector<ShellCommand> shell_commands(std::string_view text);

// Just past the quotation, substitution or bracket that begins at `at`; npos if it has no end.
size_t construct_end(std::string_view text, size_t at);

}  // namespace tensorprobe::setup
