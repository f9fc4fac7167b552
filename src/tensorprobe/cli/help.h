#pragma once

#include <CLI/App.hpp>

namespace tensorprobe {

// Orders the commands under headings, and gives each its examples. Call it when all are added.
void add_help(CLI::App& app);

// The parser's complaint, with the word that was probably meant.
std::string usage_error(const CLI::App& app, const CLI::ParseError& error);

// Those that --help shows: the program's commands, or a command's flags, in their first spelling.
std::vector<std::string> listed_words(const CLI::App& app);

}  // namespace tensorprobe
