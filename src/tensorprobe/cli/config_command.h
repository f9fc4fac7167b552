#pragma once

// check-config: pack a set-up, compare two, or check a training log.

#include <span>

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

ExitStatus run_pack(std::span<const std::string> files, const Path& zip,
                    const Framework& framework);
ExitStatus run_check_config(const Path& target, const Path& golden, const Path& output);
ExitStatus run_compare_logs(const Path& target, const Path& golden, const Path& output,
                            const Framework& framework);

// `files` is the log, perhaps after a file of expected values.
ExitStatus run_verify_log(std::span<const std::string> files, const Path& output,
                          const Framework& framework);

}  // namespace tensorprobe
