#pragma once

#include <string_view>
#include <vector>

#include "tensorprobe/report/page/packer.h"
#include "tensorprobe/report/page/passes.h"

namespace tensorprobe::page {

// A line of the tree: a pass, a row, or a module that has no record there.
struct Branch {
  size_t depth = 0;  // 0 for a pass.
  size_t end = 0;    // The place after the last branch inside it.
  size_t row = kNone;
  std::string_view module;  // The path of one that has no record.
  PassKind pass = PassKind::kForward;
  size_t micro_step = 0;
};

// Each branch comes before those inside it. Every row is there once, whatever the links say.
using ModelTree = std::vector<Branch>;
ModelTree model_tree(const Rows& rows, const Recomputation& recomputation);

void pack_tree(const ModelTree& tree, Packer& out);

}  // namespace tensorprobe::page
