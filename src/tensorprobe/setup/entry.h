#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe::setup {

// A variable, a version, a switch or a hyperparameter.
struct Entry {
  std::string name;
  std::string value;
  std::string source;  // "run.sh:12", where it came from a file.
};
using Entries = std::vector<Entry>;

// Stands in a value for what may be a secret.
inline constexpr std::string_view kWithheld = "<withheld>";

// Begins what only running a script would tell, as in "<unknown:SLURM_NNODES>".
inline constexpr std::string_view kUnknown = "<unknown:";

// The names of a launch command's parts that are not options.
inline constexpr std::string_view kProgram = "(program)";
inline constexpr std::string_view kPositionals = "(arguments)";

inline bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline bool is_hidden(std::string_view value) {
  return holds(value, kUnknown) || holds(value, kWithheld);
}

inline const Entry* find_entry(const Entries& entries, std::string_view name) {
  const auto found = std::find_if(entries.begin(), entries.end(),
                                  [&](const Entry& entry) { return entry.name == name; });
  return found == entries.end() ? nullptr : &*found;
}

}  // namespace tensorprobe::setup
