#pragma once

// Finds the steps and ranks of a recording on disk.

#include <cstdint>
#include <optional>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// One process's records of one step.
struct Location {
  Path dump_file;  // It may not exist: the run may have left only a journal, or nothing.
  int64_t step = 0;
  int64_t rank = 0;
  int extra_process = 0;  // 1, 2, ... for the proc<pid> folders beside a rank's own.
  Path stack_file;        // Empty for the one beside the dump.
  // In a dump of MindSpore's own: a folder for each graph that ran. There is no `dump_file` then.
  std::vector<Path> kernel_folders;
};

enum class Extent : uint8_t { kRun, kStep, kRank };

struct Layout {
  Extent extent;
  std::vector<Location> locations;  // By step, then rank. Never empty.
};

// `path` is a dump root, a step folder, a rank folder or a JSON file, or any folder of a dump of
// MindSpore's own.
Layout find_layout(const Path& path);

struct NumberedFolder {
  int64_t number;
  Path path;
};

// The folders named <prefix><number> in `parent`, by number.
std::vector<NumberedFolder> numbered_folders(const Path& parent, std::string_view prefix);

}  // namespace tensorprobe
