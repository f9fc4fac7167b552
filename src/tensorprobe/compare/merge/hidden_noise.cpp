#include "tensorprobe/compare/merge/hidden_noise.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe::merge {
namespace {

// Predictions overstate a little at each call, and no measurement of a deep model corrects them.
constexpr double kMostHiddenLevel = 0.03;
constexpr double kRarely = 20;  // An estimate is this much too small in one case of a thousand.
constexpr double kDriftSlack = 5;
// An error that all rows share, as a weight's does, does not average out.
constexpr double kLeastVisibleShare = 0.15;
constexpr double kShownSlack = 1.5;

// The sum of the errors, and that of the errors times the values, are each about as large as their
// norm.
double estimated_distance(const StepPair& pair, Port port) {
  const TensorInfo& target = *pair.leaf(port).tensor;
  const TensorInfo& golden = *pair.golden_leaf(port)->tensor;
  if (!target.mean || !golden.mean || !target.positions.empty()) return INFINITY;
  const double count = count_of(target);
  return std::hypot((to_double(*target.mean) - to_double(*golden.mean)) * count,
                    (norm_of(target) - norm_of(golden)) * std::sqrt(count));
}

}  // namespace

bool hides_noise(const StepPair& pair, Port tensor) {
  const Measurement& measured = pair.cell(tensor).measurement;
  return pair.merged && measured.method == Method::kStatistics &&
         measured.mismatch == Mismatch::kNo;
}

bool shows_more_than_inputs(const StepPair& pair, Port result) {
  if (!pair.merged) return false;
  const Method method = std::min(pair.cell(result).measurement.method, Method::kSketch);
  return std::ranges::any_of(float_inputs(pair.target[result.node]), [&](size_t leaf) {
    return pair.cell({result.node, leaf}).measurement.method < method;
  });
}

double hidden_distance(const StepPair& pair, Port tensor, double predicted, double most_level,
                       double size) {
  return std::min({predicted, kRarely * estimated_distance(pair, tensor),
                   std::max(kMostHiddenLevel, most_level) * size});
}

double hidden_drift(const StepPair& pair, Port weight) {
  return std::min(kDriftSlack * estimated_distance(pair, weight),
                  kMostHiddenLevel * pair.cell(weight).measurement.size);
}

double shown_level(const StepPair& pair, Port tensor, double level, double natural) {
  const bool is_predicted = hides_noise(pair, tensor) ||
                            (pair.leaf(tensor).is_output && shows_more_than_inputs(pair, tensor));
  if (!is_predicted) return level;
  const Measurement& measured = pair.cell(tensor).measurement;
  const double size = std::max(measured.size, natural);
  return size > 0 ? std::min(level, measured.distance / size) : 0;
}

double visible_noise(const StepPair& pair, Port result, const Operand& tensor,
                     const OperandSource& source, double rounding, double generous) {
  const OperandSource as_shown = [&](Port port) {
    std::optional<Operand> input = source(port);
    if (!input || !hides_noise(pair, port)) return input;
    Noise& noise = input->noise;
    noise.distance = pair.cell(port).measurement.distance;
    noise.worst = noise.level = shown_level(pair, port, noise.level, 0);
    return input;
  };
  const double shown = expect_output(pair.target, result, tensor, as_shown, rounding).generous;
  const double share = std::clamp(std::sqrt(3 / tensor.breadth()), kLeastVisibleShare, 1.0);
  return std::hypot(kShownSlack * shown, share * generous);
}

}  // namespace tensorprobe::merge
