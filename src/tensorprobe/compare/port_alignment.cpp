#include "tensorprobe/compare/port_alignment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/finite_masks.h"
#include "tensorprobe/compare/sequence_diff.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

using Indices = std::span<const size_t>;

// Two results that are this close are the same step of the computation.
constexpr double kMostErrorOfOneStep = 0.05;
// The statistics of unrelated tensors may be much closer than that.
constexpr double kMostErrorByStatistics = 1e-4;

enum Round : uint8_t { kValues, kCode, kSizes, kResult, kOperation, kRounds };

bool is_call(const Node& node) { return node.record->kind == RecordKind::kCall; }

// The first of the largest, since a kernel may return its statistics before it.
const TensorInfo* main_tensor(const Node& node, bool is_output) {
  const TensorInfo* main = nullptr;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.tensor == nullptr || leaf.is_output != is_output) continue;
    if (main == nullptr || count_of(*leaf.tensor) > count_of(*main)) main = leaf.tensor;
  }
  return main;
}

uint64_t main_count(const Node& node, bool is_output) {
  const TensorInfo* tensor = main_tensor(node, is_output);
  return tensor == nullptr ? 0 : static_cast<uint64_t>(element_count(tensor->shape));
}

// These only prepare for other calls, and a port has its own.
bool is_incidental(const Node& node) {
  return is_call(node) && (is_layout(node.operation) || float_inputs(node).empty() ||
                           main_tensor(node, true) == nullptr);
}

// One of these may well stand for another term of the same formula.
bool is_arithmetic(const Node& node) {
  using enum Family;
  return node.family == kMove || node.family == kSum || node.family == kProduct ||
         node.family == kQuotient || node.family == kPower;
}

uint64_t leading_digits(double value) {
  constexpr double kSteps = 2048;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return mixed(static_cast<uint64_t>(exponent) << 32,
               static_cast<uint64_t>(std::lround(fraction * kSteps)));
}

// Of a call's inputs in any order, and without a bias that another call may add. 0 if it has none.
uint64_t fingerprint(const Node& node) {
  uint64_t sum = 0;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.is_output || leaf.tensor == nullptr || leaf.tensor->shape.size() < 2) continue;
    if (const double norm = norm_of(*leaf.tensor); norm > 0)
      sum += mixed(leading_digits(norm), leading_digits(peak_of(*leaf.tensor)));
  }
  return sum;
}

uint64_t key_of(const Node& node, Round round) {
  const std::hash<std::string_view> hash;
  // A wrapper that adds the loss has the path of the model in it.
  if (!is_call(node)) return round < kOperation ? main_count(node, true) : 0;
  uint64_t key = hash(node.operation);
  if (round != kOperation || is_arithmetic(node)) key = mixed(key, main_count(node, true));
  if (round < kResult) key = mixed(key, main_count(node, false));
  if (round == kCode) key = mixed(key, hash(node.source->code));
  return round == kValues ? mixed(key, fingerprint(node)) : key;
}

class PortAligner {
 public:
  PortAligner(const Graph& target, const Graph& golden, Alignment& alignment)
      : graphs_{&target, &golden}, result_(alignment) {}

  void run(Indices targets, Indices goldens) {
    pair_equal_inputs(targets, goldens);
    const auto key = [&](size_t side, size_t index, size_t round) -> uint64_t {
      // The pairs so far hold the others in their places.
      const size_t other = counterparts(side)[index];
      if (other == kNone && round != kValues) return key_of(node(side, index), Round(round));
      if (other == kNone || round != kValues) return 3 * index + side;
      return 3 * (side == 0 ? index : other) + 2;
    };
    match_in_rounds(targets, goldens,
                    {kRounds, key, [&](size_t t, size_t g) { pair_up(t, g); },
                     [&](Indices ts, Indices gs) { gaps_.emplace_back(ts, gs); }});
    attach_biases(0, targets);
    attach_biases(1, goldens);
    for (const auto& [ts, gs] : gaps_) substitute(ts, gs);
    weigh(targets, all_match(0, targets) && all_match(1, goldens));
  }

 private:
  const Node& node(size_t side, size_t index) const { return (*graphs_[side])[index]; }
  std::vector<size_t>& counterparts(size_t side) const {
    return side == 0 ? result_.golden_of : result_.target_of;
  }

  void pair_up(size_t target, size_t golden) {
    result_.golden_of[target] = golden;
    result_.target_of[golden] = target;
  }

  // In whichever order the runs make them.
  void pair_equal_inputs(Indices targets, Indices goldens) {
    std::unordered_map<uint64_t, std::array<std::vector<size_t>, 2>> by_key;
    for (size_t side = 0; side < 2; ++side) {
      for (const size_t index : side == 0 ? targets : goldens) {
        const Node& call = node(side, index);
        if (is_call(call) && !is_layout(call.operation) && fingerprint(call) != 0)
          by_key[key_of(call, kValues)][side].push_back(index);
      }
    }
    for (const auto& [key, sides] : by_key) {
      if (sides[0].size() != sides[1].size()) continue;
      for (size_t at = 0; at < sides[0].size(); ++at) pair_up(sides[0][at], sides[1][at]);
    }
  }

  bool adds_bias(size_t side, size_t product, size_t addition) const {
    const Node& head = node(side, product);
    const Node& tail = node(side, addition);
    const size_t other = counterparts(side)[product];
    const std::vector<size_t> addends = float_inputs(tail);
    return head.family == Family::kContraction && is_call(head) && is_call(tail) &&
           other != kNone && counterparts(side)[addition] == kNone &&
           (tail.operation == "biasadd" || tail.operation == "add") && addends.size() == 2 &&
           tail.leaves[addends[1]].tensor->shape.size() == 1 &&
           main_count(tail, true) == main_count(head, true) &&
           float_inputs(node(1 - side, other)).size() > float_inputs(head).size();
  }

  void attach_biases(size_t side, Indices indices) {
    size_t last = kNone;
    for (const size_t index : indices) {
      if (is_incidental(node(side, index))) continue;
      if (last != kNone && adds_bias(side, last, index)) {
        counterparts(side)[index] = counterparts(side)[last];
        result_.bias_of[side][last] = index;
        result_.product_of[side][index] = last;
      }
      last = index;
    }
  }

  // One call in place of one other, as a ReLU for a GELU.
  void substitute(Indices targets, Indices goldens) {
    std::array<std::vector<size_t>, 2> left;
    for (size_t side = 0; side < 2; ++side) {
      for (const size_t index : side == 0 ? targets : goldens) {
        if (counterparts(side)[index] == kNone && !is_incidental(node(side, index)))
          left[side].push_back(index);
      }
    }
    if (left[0].size() != 1 || left[1].size() != 1) return;
    const Node& t = node(0, left[0][0]);
    const Node& g = node(1, left[1][0]);
    if (is_call(t) && is_call(g) && main_count(t, true) == main_count(g, true) &&
        main_count(t, false) == main_count(g, false) &&
        float_inputs(t).size() == float_inputs(g).size()) {
      pair_up(left[0][0], left[1][0]);
    }
  }

  bool all_match(size_t side, Indices indices) const {
    return std::ranges::all_of(indices, [&](size_t index) {
      const Node& own = node(side, index);
      const size_t other = counterparts(side)[index];
      return is_incidental(own) || result_.product_of[side].contains(index) ||
             (other != kNone &&
              (!is_call(own) || own.operation == node(1 - side, other).operation));
    });
  }

  Measurement measure_results(size_t target, size_t golden) const {
    const TensorInfo* t = main_tensor(node(0, result_.last_part(0, target)), true);
    const TensorInfo* g = main_tensor(node(1, result_.last_part(1, golden)), true);
    return t == nullptr || g == nullptr ? Measurement{} : measure(*t, *g, nullptr);
  }

  // One run may mask with -1e4, and the other with -1e9.
  bool are_masked(size_t target, size_t golden) const {
    const auto is_masked = [](const Node& call) {
      const TensorInfo* result = main_tensor(call, true);
      return result != nullptr && (has_finite_mask(*result) || !result->positions.empty()) &&
             result->nan_count == 0 && is_arithmetic(call);
    };
    return is_masked(node(0, target)) && is_masked(node(1, golden));
  }

  void weigh(Indices targets, bool is_whole) {
    for (const size_t index : targets) {
      const size_t other = result_.golden_of[index];
      if (other == kNone) continue;
      if (const size_t product = result_.first_part(0, index); product != index) {
        result_.is_certain[index] = result_.is_certain[product];
      } else if (is_call(node(0, index))) {
        weigh_calls(index, other, is_whole);
      } else {
        result_.is_certain[index] =
            is_whole || main_count(node(0, index), true) == main_count(node(1, other), true);
      }
    }
  }

  void weigh_calls(size_t target, size_t golden, bool is_whole) {
    const Node& t = node(0, target);
    const Node& g = node(1, golden);
    if (t.operation != g.operation) return;
    const Measurement measured = measure_results(target, golden);
    const bool is_close = measured.is_known() && measured.error() < kMostErrorOfOneStep;
    const bool is_same_code = t.is_mindspore == g.is_mindspore && t.subject == g.subject &&
                              !t.source->code.empty() && t.source->code == g.source->code;
    if (is_same_code) {
      result_.is_certain[target] = true;
    } else if (is_incidental(t) || are_masked(target, golden)) {
      if (!is_close) result_.golden_of[target] = result_.target_of[golden] = kNone;
    } else if (is_close) {
      result_.is_certain[target] = is_whole || measured.method >= Method::kSketch ||
                                   measured.error() < kMostErrorByStatistics;
    } else {
      result_.is_certain[target] = is_whole && !is_arithmetic(t);
    }
  }

  std::array<const Graph*, 2> graphs_;
  Alignment& result_;
  std::vector<std::pair<Indices, Indices>> gaps_;
};

// A forward record may be differentiated in several backward passes.
using Gradients = std::unordered_map<size_t, std::deque<size_t>>;

size_t take(Gradients& gradients, size_t forward) {
  std::deque<size_t>& waiting = gradients[forward];
  if (waiting.empty()) return kNone;
  const size_t first = waiting.front();
  waiting.pop_front();
  return first;
}

// To the gradient record of a product, that of its bias, which is returned. kNone if there is none.
size_t attach_bias(Alignment& alignment, size_t side, size_t product, size_t forward,
                   Gradients& gradients) {
  const size_t addition = alignment.last_part(side, forward);
  const size_t bias = addition == forward ? kNone : take(gradients, addition);
  if (bias != kNone) {
    alignment.bias_of[side][product] = bias;
    alignment.product_of[side][bias] = product;
  }
  return bias;
}

}  // namespace

void align_port(const Graph& target, const Graph& golden, Indices targets, Indices goldens,
                Alignment& alignment) {
  PortAligner(target, golden, alignment).run(targets, goldens);
}

bool align_by_forward(const Graph& target, const Graph& golden, Indices targets, Indices goldens,
                      Alignment& alignment) {
  const std::array<const Graph*, 2> graphs{&target, &golden};
  std::array<Gradients, 2> gradients;
  for (size_t side = 0; side < 2; ++side) {
    const Graph& graph = *graphs[side];
    for (const size_t index : side == 0 ? targets : goldens) {
      const size_t forward = graph[index].forward;
      if (forward == kNone || graph[forward].record->is_recompute) return false;
      gradients[side][forward].push_back(index);
    }
  }
  for (const size_t index : targets) {
    const size_t forward = target[index].forward;
    const size_t golden_forward = alignment.golden_of[forward];
    if (golden_forward == kNone || alignment.product_of[0].contains(forward)) continue;
    const size_t other = take(gradients[1], golden_forward);
    if (other == kNone) continue;
    alignment.golden_of[index] = other;
    alignment.target_of[other] = index;
    alignment.is_certain[index] = alignment.is_certain[forward];
    if (const size_t bias = attach_bias(alignment, 0, index, forward, gradients[0]);
        bias != kNone) {
      alignment.golden_of[bias] = other;
      alignment.is_certain[bias] = alignment.is_certain[forward];
    }
    if (const size_t bias = attach_bias(alignment, 1, other, golden_forward, gradients[1]);
        bias != kNone)
      alignment.target_of[bias] = index;
  }
  return true;
}

}  // namespace tensorprobe
