#pragma once

// Megatron's two formats, each as the one whole model that its ranks held between them.

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// The "torch" format: a folder of mp_rank_* folders.
Checkpoint read_megatron(const Path& iteration);

// The "torch_dist" format is torch.distributed.checkpoint, with layers and experts stacked along
// leading axes. This takes them apart.
void unstack_megatron(Checkpoint& checkpoint, const Path& iteration);

}  // namespace tensorprobe::checkpoint
