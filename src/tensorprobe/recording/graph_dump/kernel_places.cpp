#include "tensorprobe/recording/graph_dump/kernel_places.h"

#include <algorithm>
#include <unordered_map>

namespace tensorprobe::graph_dump {
namespace {

using Cells = std::vector<ScopeCell>;

// The positions of the frames that are in the construct of a Cell.
std::vector<size_t> cell_frames(const IrNode& node) {
  std::vector<size_t> found;
  for (size_t at = 0; at < node.frames.size(); ++at) {
    if (node.frames[at].function == "construct") found.push_back(at);
  }
  return found;
}

size_t common_frames(const IrNode& a, const IrNode& b) {
  const auto is_same = [](const SourceLine& x, const SourceLine& y) {
    return x.line == y.line && x.file == y.file;
  };
  return static_cast<size_t>(std::ranges::mismatch(a.frames, b.frames, is_same).in1 -
                             a.frames.begin());
}

// Those of a neighbour's Cells that the node is in too.
Cells shared_cells(const IrNode& node, const IrNode& neighbour, Cells cells) {
  if (node.frames.empty()) return cells;
  const size_t common = common_frames(node, neighbour);
  for (const size_t frame : cell_frames(neighbour)) {
    const bool is_shared = frame < common || (frame == common && frame < node.frames.size());
    if (is_shared || cells.empty()) continue;
    cells.pop_back();
    while (!cells.empty() && cells.back().is_container()) cells.pop_back();
  }
  return cells;
}

bool is_of_optimizer(const IrNode& node) {
  return std::ranges::any_of(node.frames, [](const SourceLine& frame) {
    return frame.file.find("mindspore/") != std::string::npos &&
           frame.file.find("/optim/") != std::string::npos;
  });
}

class Placer {
 public:
  void place(KernelGraph& graph) {
    graph_ = &graph;
    const size_t size = graph.nodes.size();
    neighbours_.assign(size, {});
    forward_of_.assign(size, kNoNode);
    for (size_t index = 0; index < size; ++index) link(index);
    for (size_t index = 0; index < size; ++index) {
      if (graph.nodes[index].is_kernel) place_by_itself(index);
    }
    // A piece may lie between other pieces.
    for (size_t index = 0; index < size; ++index) place_by_neighbours(index);
    for (size_t index = size; index-- > 0;) place_by_neighbours(index);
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
    if (node.forward_id.empty()) {
      if (!node.id.empty()) forwards_[node.id].push_back({graph_, index});
    } else if (const Forward* forward = forward_of(index)) {
      scope.cells = forward->graph->nodes[forward->node].scope.cells;
      scope.is_lost = false;
      if (forward->graph == graph_) forward_of_[index] = forward->node;
    } else {
      scope.is_lost = true;
    }
  }

  // Where a function is called from several Cells, its nodes may all have one id.
  const Forward* forward_of(size_t index) {
    const std::vector<Forward>& candidates = forwards_[graph_->ir.nodes[index].forward_id];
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
    return std::ranges::any_of(neighbours_[gradient], [&](size_t used) {
      return used == forward ||
             (used < forward && std::ranges::count(neighbours_[forward], used) > 0);
    });
  }

  void place_by_neighbours(size_t index) {
    const IrNode& node = graph_->ir.nodes[index];
    Scope& scope = graph_->nodes[index].scope;
    if (!scope.is_lost) return;
    const auto closeness = [&](size_t other) {
      const Scope& known = graph_->nodes[other].scope;
      return std::tuple(!known.is_lost, common_frames(node, graph_->ir.nodes[other]),
                        known.phase == scope.phase);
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
    scope.cells = shared_cells(node, graph_->ir.nodes[nearest], graph_->nodes[nearest].scope.cells);
    scope.is_lost = false;
  }

  std::unordered_map<std::string, std::vector<Forward>> forwards_;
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
