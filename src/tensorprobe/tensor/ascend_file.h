#pragma once

// The file in which Ascend's CANN dumps one kernel: a protobuf header, then its inputs and outputs.
// It is written from a description of the format. No real sample was at hand.

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

// Named input.<i> and output.<i>. Tiled ones come in their original shape, where the file has it.
StoredTensors list_ascend_dump(const InputFile& file);

}  // namespace tensorprobe
