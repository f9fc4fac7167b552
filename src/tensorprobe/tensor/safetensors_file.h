#pragma once

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

StoredTensors list_safetensors(const InputFile& file);

// Throws if the format lacks a tensor's dtype.
void write_safetensors(const Path& path, const std::vector<std::pair<std::string, View>>& tensors);

}  // namespace tensorprobe
