#pragma once

// The tensors of one .pt, .ckpt or .safetensors file.

#include <functional>

#include "tensorprobe/base/json.h"
#include "tensorprobe/checkpoint/weight.h"
#include "tensorprobe/tensor/pickle.h"

namespace tensorprobe::checkpoint {

struct StateFile {
  std::string format;
  Weights weights;  // One that cannot be read has its problem, and does not spoil the others.
  Json metadata;    // Of a .safetensors file.
  bool is_mindspore = false;
};

// Throws, naming the file, if it cannot be listed or has no tensor. `inspect` is shown the root of
// a .pt file's pickle.
StateFile read_state_file(const Path& path,
                          const std::function<void(const PickleNode&)>& inspect = nullptr);

// The names in a folder, sorted.
std::vector<std::string> names_in(const Path& folder);

// A file that `listing` names. Throws if the name leads out of the listing's folder.
Path listed_file(const Path& listing, const std::string& name);

}  // namespace tensorprobe::checkpoint
