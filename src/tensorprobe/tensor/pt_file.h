#pragma once

// Files in the format of torch.save, without PyTorch.

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

// Writes a contiguous copy that torch.load reads with weights_only=True. HiFloat8, which PyTorch
// has no dtype for, is written as its bytes.
void write_pt(const Path& path, const View& view);

// A tensor, or those in nested dicts, lists and tuples, named by their keys. Nothing is ever run.
StoredTensors list_pt(const InputFile& file);

}  // namespace tensorprobe
