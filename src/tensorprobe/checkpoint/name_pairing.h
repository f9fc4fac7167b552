#pragma once

#include "tensorprobe/checkpoint/checkpoint.h"
#include "tensorprobe/checkpoint/name_mapping.h"
#include "tensorprobe/checkpoint/outcome.h"

namespace tensorprobe::checkpoint {

// An outcome for each of the target's weights, then for the golden ones that have no partner. None
// is judged yet. Throws if the mapping gives two weights one name.
Outcomes pair_by_name(const Checkpoint& target, const Checkpoint& golden, NameMapping& mapping,
                      std::vector<std::string>& notes);

}  // namespace tensorprobe::checkpoint
