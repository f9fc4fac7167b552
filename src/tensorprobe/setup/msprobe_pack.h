#pragma once

#include "tensorprobe/setup/snapshot.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe::setup {

// Reads a zip of msprobe's config_check. Its secrets are withheld as ours would have been.
Snapshot read_msprobe_pack(const ZipReader& zip);

// Whether msprobe counts the calls of this random function.
bool msprobe_tracks(std::string_view function);

}  // namespace tensorprobe::setup
