#pragma once

#include "tensorprobe/check/check_options.h"
#include "tensorprobe/check/standards.h"
#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

// `dump` is empty for an online check.
int run_check(const Path& dump, const CheckOptions& options, const Framework& framework);

ExitStatus run_precision_compare(const Path& target, const Path& golden, Edition edition,
                                 const Path& output);

}  // namespace tensorprobe
