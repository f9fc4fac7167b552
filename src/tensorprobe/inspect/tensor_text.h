#pragma once

// What `show` says about tensor files.

#include <cstdio>

#include "tensorprobe/kernels/closeness.h"

namespace tensorprobe {

struct TensorQuery {
  std::string name;  // Of the tensors to take, in a file of several. Empty for all.
  size_t most_listed = 20;
  Tolerances tolerances{0.001, 0.001};
};

void print_tensors(const Path& path, const TensorQuery& query, std::FILE* out);

// Pairs the tensors by name. Returns whether each has a counterpart, and is close to it.
bool print_tensor_pairs(const Path& target, const Path& golden, const TensorQuery& query,
                        std::FILE* out);

}  // namespace tensorprobe
