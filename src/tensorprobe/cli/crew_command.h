#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/cluster/crew.h"

namespace tensorprobe {

// Runs a command that workers can share; a process that torchrun has not started is a crew of one.
// All workers end with the leader's status, and none before the leader's `work` has returned.
// If a worker is lost or its `work` throws, all say so and the process ends with status 2.
// Until the leader writes its summary.json, that in `output` says that the check is unfinished.
int run_with_crew(const Framework& framework, std::string_view command, const Path& output,
                  const std::function<int(Crew&)>& work);

}  // namespace tensorprobe
