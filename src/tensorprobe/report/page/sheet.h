#pragma once

#include <array>
#include <optional>

#include "tensorprobe/report/page/dataflow.h"
#include "tensorprobe/report/page/passes.h"

namespace tensorprobe::page {

// All that is worked out for a whole step before its rows are packed, block by block.
struct Sheet {
  const Rows& rows;
  Recomputation recomputation{rows};
  // Of the target, then of the golden run. That one's flow is there if it has rows of its own.
  std::array<std::optional<Dataflow>, 2> flows;

  size_t side_of(size_t row) const { return rows.is_golden_only(row) ? 1 : 0; }
  // Its place in the part's list, which StackIndex describes.
  size_t stack_of(size_t side, const Node& node) const {
    if (node.record->stack < 0) return 0;
    return 1 + side * rows.target().trace().stacks.size() + static_cast<size_t>(node.record->stack);
  }
};

}  // namespace tensorprobe::page
