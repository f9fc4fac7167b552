#pragma once

#include "tensorprobe/check/check_options.h"
#include "tensorprobe/check/standards.h"
#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

// `dump` is empty for an online check.
ExitStatus run_check(const Path& dump, CheckOptions options);

ExitStatus run_precision_compare(const Path& target, const Path& golden, Edition edition,
                                 const Path& output);

}  // namespace tensorprobe
