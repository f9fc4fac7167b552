#pragma once

// A snapshot is a zip with one entry for each rank.

#include "tensorprobe/base/files.h"
#include "tensorprobe/setup/snapshot.h"

namespace tensorprobe::setup {

// ZipReader lists no names, so each rank's entries are looked for.
inline constexpr int64_t kMostRanks = 32'768;

// Ours or msprobe's. Throws unless it is one; an entry that is broken is noted as unreadable.
Snapshot read_snapshot(const Path& path);

// Puts the process in the zip, beside the job's other ranks. If this is its first save and the
// zip has its rank already, the zip is an earlier run's, and is replaced.
void save_process(const Path& path, const Process& process, int64_t rank, int64_t rank_count,
                  bool is_first);

}  // namespace tensorprobe::setup
