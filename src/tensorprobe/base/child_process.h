#pragma once

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

using Environment = std::vector<std::pair<std::string, std::string>>;

// Runs a command with these variables added, as if it had been run directly: it gets the signals
// that are sent to this process, and dies with it. Returns its exit status, or 128 plus the number
// of the signal that ended it. Throws if it cannot be started. The caller must have one thread.
int run_child(const std::vector<std::string>& command, const Environment& additions);

// Starts a command that has `channel` as its descriptor 3, prints to standard error, and dies with
// this thread. Returns its process number.
int start_worker(const std::vector<std::string>& command, const Descriptor& channel);

}  // namespace tensorprobe
