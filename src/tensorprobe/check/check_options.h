#pragma once

#include "tensorprobe/capture/config.h"
#include "tensorprobe/check/call_request.h"

namespace tensorprobe {

// docs/check-ops.md says what each means.
struct CheckOptions {
  Path output = "output";
  RequestOptions request;
  std::vector<std::string> only;
  std::vector<std::string> skipped;
  bool skips_repeats = false;
  bool checks_overflow = false;

  std::vector<std::string> devices;
  int processes = 0;  // 0 for one on each device.
  std::vector<std::string> imports;
  bool compiles = false;
  double time_limit = 600;

  bool saves_failures = false;
  Path failure_folder;  // Empty for the output folder.
  Path resumed_table;

  bool is_online = false;
  Endpoint endpoint;
  IndexSet ranks;

  // Of the recording.
  CheckedFramework framework = CheckedFramework::kPyTorch;
  bool has_results = false;  // Whether it is one of whole tensors.

  // Under torchrun: this worker's number on its node, and its share of the cores.
  std::optional<size_t> local_rank;
  int cores = 0;

  // Starts a worker.
  std::vector<std::string> worker_command;
  // What was not understood.
  std::vector<std::string> warnings;
};

// Takes from msprobe's config.json what the flags have not set.
void read_check_config(const Path& file, CheckOptions& options);

// The first line for each worker.
std::vector<Json> greetings_for(const CheckOptions& options);

}  // namespace tensorprobe
