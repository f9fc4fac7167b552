#pragma once

#include "tensorprobe/check/check_options.h"
#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

struct ReproRequest {
  Path dump;
  std::string record;  // Without a direction, it is the one that fails, or else forward.
  std::optional<int64_t> step;
  std::optional<int64_t> rank;
  int64_t attempts = 1;  // With rebuilt inputs: how many seeds to try, until one fails.
  CheckOptions options;
};

// Its status is 0 once the script is written.
ExitStatus run_repro(const ReproRequest& request);

// Reads the config.json of msprobe's op_generate, and keeps the call's records where that says.
void read_generator_config(const Path& file, ReproRequest& request);

}  // namespace tensorprobe
