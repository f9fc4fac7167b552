#include "tensorprobe/compare/update_check.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/history.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

// An optimizer that divides by a gradient's own size gives a full step to an element that is only
// noise, so a share of the elements may go any way. The step's length survives that.
constexpr double kAdaptiveGain = 25;
constexpr double kMostNoiseForLength = 0.05;
constexpr double kMostLengthRatio = 3;

bool is_linear(const Record& update) { return update.op.find("SGD") != std::string::npos; }

}  // namespace

std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node) {
  const Record& target = *pair.target[node].record;
  const Record& golden = *pair.golden_node(node)->record;
  if (target.update.empty() || golden.update.empty()) return std::nullopt;
  UpdateCheck check{0, 0, sketch_norm(target.update), sketch_norm(golden.update)};
  const double size = std::max(check.target_size, check.golden_size);
  if (size == 0) return check;
  check.error = sketch_distance(target.update, golden.update) / size;

  double noise = 0;     // Of the gradient and the optimizer's state.
  double rounding = 0;  // Of the parameter, as a share of the change.
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Measurement& measured = pair.cell(port).measurement;
    if (!measured.is_known()) continue;
    const Leaf& leaf = pair.leaf(port);
    const double unit =
        std::max(rounding_of(*leaf.tensor), rounding_of(*pair.golden_leaf(port)->tensor));
    if (leaf.is_output) {
      rounding = unit / kTolerance * measured.size / size;
    } else {
      noise = std::max({noise, unit, measured.error()});
    }
  }
  const bool is_adaptive = !is_linear(target) || !is_linear(golden);
  const double expected = is_adaptive ? kAdaptiveGain * std::sqrt(noise) : 2 * noise;
  check.allowed = kTolerance * std::max(expected, rounding);
  const bool has_wrong_length =
      std::min(check.target_size, check.golden_size) * kMostLengthRatio < size;
  if (has_wrong_length && noise < kMostNoiseForLength) {
    check.allowed = std::min(check.allowed, std::max(0.5, kTolerance * rounding));
  }
  return check;
}

}  // namespace tensorprobe
