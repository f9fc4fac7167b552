#pragma once

#include "tensorprobe/base/json.h"
#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

// `metadata` receives the header's __metadata__.
StoredTensors list_safetensors(const InputFile& file, Json* metadata = nullptr);

// Throws if the format lacks a tensor's dtype.
void write_safetensors(const Path& path, const std::vector<std::pair<std::string, View>>& tensors);

}  // namespace tensorprobe
