#pragma once

// The files that hold hyperparameters: shell scripts, YAML, JSON and logs.

#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/shell_script.h"
#include "tensorprobe/setup/snapshot.h"

namespace tensorprobe::setup {

// This process's variables, as they are.
Entries current_environment();

// Reads it by its name's ending, and as a script if that is none of the others'. Throws if it
// holds no setting. `environment` has been cleaned.
FileSettings read_settings_file(const Path& path, const Entries& environment);
FileSettings read_log(const Path& path);

// A snapshot of no more than what one file says.
Snapshot snapshot_of(FileSettings settings);

// A zip, or any file of settings.
Snapshot read_setup(const Path& path);

}  // namespace tensorprobe::setup
