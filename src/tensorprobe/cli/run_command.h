#pragma once

#include <optional>

#include "tensorprobe/base/json.h"
#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

struct RunRequest {
  std::vector<std::string> command;
  std::optional<Path> config_file;
  Json::Object settings;  // Config keys, which override the file's.
  std::optional<uint32_t> seed;
  bool removes_dropout = false;
  bool is_deterministic = false;
};

// Runs the command so that each Python process in it records itself. Returns the command's exit
// status, or kCouldNotJudge if it succeeded and yet nothing was recorded.
int run_recorded(RunRequest request, const Framework& framework);

}  // namespace tensorprobe
