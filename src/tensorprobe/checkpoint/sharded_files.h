#pragma once

// Checkpoints in several files side by side, as Hugging Face writes them.

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// From a file such as model.safetensors.index.json.
Checkpoint read_indexed_files(const Path& index);

// From files that have no index. Those of PyTorch's HuggingFaceStorageWriter hold parts of tensors.
Checkpoint read_loose_files(const std::vector<Path>& files);

}  // namespace tensorprobe::checkpoint
