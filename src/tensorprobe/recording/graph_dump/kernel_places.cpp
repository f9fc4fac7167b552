#include "tensorprobe/recording/graph_dump/kernel_places.h"

#include <algorithm>
#include <unordered_map>

namespace tensorprobe::graph_dump {
namespace {

using Cells = std::vector<ScopeCell>;

bool is_in_construct(const SourceLine& frame) { return frame.function == "construct"; }

// How many Cells are entered from this frame on.
size_t cells_from(const IrNode& node, size_t frame) {
  const auto skipped = static_cast<ptrdiff_t>(std::min(frame, node.frames.size()));
  return static_cast<size_t>(
      std::count_if(node.frames.begin() + skipped, node.frames.end(), is_in_construct));
}

size_t common_frames(const IrNode& a, const IrNode& b) {
  const auto is_same = [](const SourceLine& x, const SourceLine& y) {
    return x.line == y.line && x.file == y.file;
  };
  return static_cast<size_t>(std::ranges::mismatch(a.frames, b.frames, is_same).in1 -
                             a.frames.begin());
}

// How many functions both are in. The first frames that differ may be two lines of one function, or
// two functions that one line calls.
size_t common_functions(const IrNode& a, const IrNode& b) {
  const size_t common = common_frames(a, b);
  const bool goes_on = common < std::min(a.frames.size(), b.frames.size()) &&
                       a.frames[common].file == b.frames[common].file &&
                       a.frames[common].function == b.frames[common].function;
  return common + (goes_on ? 1 : 0);
}

// The Cells around a node, going by those around a neighbour. `own` is what its scope claims.
Cells cells_beside(const IrNode& node, const Cells& own, const IrNode& neighbour, Cells cells) {
  if (node.frames.empty() || neighbour.frames.empty()) return cells;
  const size_t apart = common_functions(node, neighbour);
  for (size_t left = cells_from(neighbour, apart); left > 0 && !cells.empty(); --left) {
    cells.pop_back();
    while (!cells.empty() && cells.back().is_container()) cells.pop_back();
  }
  if (cells_from(node, apart) > 0 && own.size() > cells.size())
    cells.insert(cells.end(), own.begin() + std::ssize(cells), own.end());
  return cells;
}

// How likely it is that the two ran in one call of a Cell, the first before the second.
std::tuple<bool, size_t, bool> kinship(const IrNode& first, const IrNode& second) {
  const size_t common = common_frames(first, second);
  const size_t depth = std::min(first.frames.size(), second.frames.size());
  const bool is_copy = first.op == second.op && common == depth;
  const size_t functions = common_functions(first, second);
  const bool is_in_order =
      functions == common || first.frames[common].line < second.frames[common].line;
  const size_t shared_cells = cells_from(first, 0) - cells_from(first, functions);
  return {!is_copy, shared_cells, is_in_order};
}

bool is_of_optimizer(const IrNode& node) {
  return std::ranges::any_of(node.frames, [](const SourceLine& frame) {
    return frame.file.find("mindspore/") != std::string::npos &&
           frame.file.find("/optim/") != std::string::npos;
  });
}

// A wrapper for training calls the model from one line, and differentiates it from another.
void drop_wrappers(std::vector<SourceLine>& frames) {
  const auto own = std::ranges::find_if_not(
      frames, [](const SourceLine& frame) { return is_framework(frame.file); });
  if (own != frames.end()) frames.erase(frames.begin(), own);
}

// For where the ids do not agree: the operator, and the line of the user's that calls it.
std::string call_of(std::string_view op, const IrNode& node) {
  const auto own =
      std::find_if_not(node.frames.rbegin(), node.frames.rend(),
                       [](const SourceLine& frame) { return is_framework(frame.file); });
  const std::string place = own == node.frames.rend() ? "" : short_location(*own);
  return std::string(op).append(" ").append(place);
}

std::string_view differentiated_op(std::string_view name) {
  constexpr std::string_view kMark = "/Grad_";
  const size_t mark = name.rfind(kMark);
  if (mark == std::string_view::npos) return {};
  name.remove_prefix(mark + kMark.size());
  return name.substr(0, name.find('/'));
}

class Placer {
 public:
  void place(KernelGraph& graph) {
    graph_ = &graph;
    const size_t size = graph.nodes.size();
    neighbours_.assign(size, {});
    forward_of_.assign(size, kNoNode);
    for (size_t index = 0; index < size; ++index) link(index);
    functions_.clear();
    for (IrNode& node : graph.ir.nodes) drop_wrappers(node.frames);
    for (size_t index = 0; index < size; ++index) {
      if (graph.nodes[index].is_kernel) place_by_itself(index);
    }
    place_lost_kernels(false);
    for (size_t index = 0; index < size; ++index) {
      if (graph.nodes[index].is_kernel) place_gradient(index);
    }
    place_lost_kernels(true);
  }

 private:
  struct Forward {
    const KernelGraph* graph;
    size_t node;
  };

  void link(size_t index) {
    if (!graph_->nodes[index].is_kernel) return;
    for (const Origin& input : graph_->nodes[index].inputs) {
      if (input.operand.kind != IrOperand::Kind::kNode) continue;
      neighbours_[index].push_back(input.operand.node);
      neighbours_[input.operand.node].push_back(index);
    }
  }

  void place_by_itself(size_t index) {
    const IrNode& node = graph_->ir.nodes[index];
    Scope& scope = graph_->nodes[index].scope;
    const auto is_backward = [&](size_t other) {
      return other < index && graph_->nodes[other].scope.phase == Phase::kBackward;
    };
    if (node.is_gradient || !node.forward_id.empty()) scope.phase = Phase::kBackward;
    if (scope.phase == Phase::kForward && is_of_optimizer(node)) scope.phase = Phase::kOptimizer;
    if (scope.phase == Phase::kForward && std::ranges::any_of(neighbours_[index], is_backward))
      scope.phase = Phase::kBackward;
    if (scope.phase == Phase::kBackward) scope.is_lost = true;
    if (scope.phase != Phase::kForward) return;
    if (!node.id.empty()) forwards_[node.id].push_back({graph_, index});
    forwards_[call_of(node.op, node)].push_back({graph_, index});
    if (node.frames.empty() || is_in_construct(node.frames.back())) return;
    const SourceLine& inner = node.frames.back();
    if (!functions_.emplace(split_number(node.name).stem, inner.file, inner.line).second)
      scope.is_lost = true;
  }

  void place_gradient(size_t index) {
    const Forward* forward = forward_of(index);
    if (forward == nullptr) return;
    Scope& scope = graph_->nodes[index].scope;
    scope.cells = forward->graph->nodes[forward->node].scope.cells;
    scope.is_lost = false;
    if (forward->graph == graph_) forward_of_[index] = forward->node;
  }

  // One may lie between others that are lost.
  void place_lost_kernels(bool with_backward) {
    const size_t size = graph_->nodes.size();
    for (size_t turn = 0; turn < 2 * size; ++turn) {
      const size_t index = turn < size ? turn : 2 * size - 1 - turn;
      const Scope& scope = graph_->nodes[index].scope;
      if (scope.is_lost && (with_backward || scope.phase != Phase::kBackward))
        place_by_neighbours(index);
    }
  }

  // Where a function is called from several Cells, its nodes may all have one id.
  const Forward* forward_of(size_t index) {
    const IrNode& node = graph_->ir.nodes[index];
    const bool has_id = !forwards_[node.forward_id].empty();
    const std::vector<Forward>& candidates =
        forwards_[has_id ? node.forward_id : call_of(differentiated_op(node.name), node)];
    const Forward* best = nullptr;
    size_t latest = kNoNode;  // The backward pass goes through the forward one in reverse.
    for (const size_t other : neighbours_[index]) {
      if (other < index) latest = std::min(latest, forward_of_[other]);
    }
    for (const Forward& candidate : candidates) {
      if (candidate.graph == graph_ && shares_a_tensor(index, candidate.node)) return &candidate;
      if (best == nullptr || candidate.graph != graph_ || candidate.node <= latest)
        best = &candidate;
    }
    return best;
  }

  bool shares_a_tensor(size_t gradient, size_t forward) const {
    const auto is_shared = [&](size_t used) {
      return used == forward ||
             (used < forward && std::ranges::count(neighbours_[forward], used) > 0);
    };
    // It may reach the tensor through a piece of its own.
    return std::ranges::any_of(neighbours_[gradient], [&](size_t used) {
      const bool is_piece = used < gradient && graph_->nodes[used].scope.is_lost;
      return is_shared(used) || (is_piece && std::ranges::any_of(neighbours_[used], is_shared));
    });
  }

  void place_by_neighbours(size_t index) {
    const IrNode& node = graph_->ir.nodes[index];
    Scope& scope = graph_->nodes[index].scope;
    const auto closeness = [&](size_t other) {
      const Scope& known = graph_->nodes[other].scope;
      const IrNode& neighbour = graph_->ir.nodes[other];
      const auto distance = static_cast<int64_t>(std::max(other, index) - std::min(other, index));
      const bool follows = (other < index) == (scope.phase != Phase::kBackward);
      return std::tuple(!known.is_lost, known.phase == scope.phase,
                        follows ? kinship(neighbour, node) : kinship(node, neighbour), -distance);
    };
    size_t nearest = kNoNode;
    bool serves_backward = false;
    bool serves_forward = false;
    for (const size_t other : neighbours_[index]) {
      if (nearest == kNoNode || closeness(other) > closeness(nearest)) nearest = other;
      if (other < index) continue;
      (graph_->nodes[other].scope.phase == Phase::kForward ? serves_forward : serves_backward) =
          true;
    }
    if (node.frames.empty() && serves_backward && !serves_forward) scope.phase = Phase::kBackward;
    if (nearest == kNoNode || graph_->nodes[nearest].scope.is_lost) return;
    scope.cells = cells_beside(node, scope.cells, graph_->ir.nodes[nearest],
                               graph_->nodes[nearest].scope.cells);
    scope.is_lost = false;
  }

  std::unordered_map<std::string, std::vector<Forward>> forwards_;
  std::set<std::tuple<std::string_view, std::string_view, int64_t>> functions_;
  KernelGraph* graph_ = nullptr;
  std::vector<std::vector<size_t>> neighbours_;  // The kernels that it reads, and that read it.
  std::vector<size_t> forward_of_;
};

}  // namespace

void place_kernels(std::span<KernelGraph* const> graphs) {
  Placer placer;
  for (KernelGraph* graph : graphs) placer.place(*graph);
}

}  // namespace tensorprobe::graph_dump
