#pragma once

// Cuts a step into its forward and backward passes, and numbers its micro-steps.

#include <array>
#include <span>
#include <vector>

#include "tensorprobe/report/page/rows.h"

namespace tensorprobe::page {

// Which forward records ran inside a backward pass. Where msprobe has no mark, their stacks tell.
class Recomputation {
 public:
  explicit Recomputation(const Rows& rows);

  bool is_in_backward(size_t row) const;
  bool is_recomputed(size_t row) const;

 private:
  enum class Setting : uint8_t { kPlain, kBackward, kRecomputing };
  static Setting setting_of(const Frames& frames);
  Setting setting_at(size_t row) const;

  const Rows& rows_;
  std::array<std::vector<Setting>, 2> settings_;  // For each stack of each run.
};

// kOther is for calls outside the model after a backward pass, such as the clipping of gradients.
enum class PassKind : uint8_t { kForward, kBackward, kOptimizer, kOther };

struct Pass {
  PassKind kind;
  size_t micro_step = 0;  // A use of the model after a backward pass begins the next.
  std::vector<size_t> rows;
};

// `outermost` are the rows that are in no other, in the order of execution.
std::vector<Pass> find_passes(const Rows& rows, const Recomputation& recomputation,
                              std::span<const size_t> outermost);

}  // namespace tensorprobe::page
