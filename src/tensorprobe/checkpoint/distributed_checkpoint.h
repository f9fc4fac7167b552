#pragma once

// Folders of torch.distributed.checkpoint.

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// From its .metadata, or from each rank's, where they were saved without collectives.
Checkpoint read_distributed_checkpoint(const std::vector<Path>& metadata_files);

}  // namespace tensorprobe::checkpoint
