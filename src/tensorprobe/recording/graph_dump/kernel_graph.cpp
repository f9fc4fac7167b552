#include "tensorprobe/recording/graph_dump/kernel_graph.h"

#include <algorithm>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe::graph_dump {
namespace {

using enum IrOperand::Kind;

class Resolver {
 public:
  explicit Resolver(KernelGraph& graph) : ir_(graph.ir.nodes), nodes_(graph.nodes) {}

  void add(const IrNode& node) {
    const size_t index = nodes_.size();
    KernelNode kernel{.scope = scope_of(node.name)};
    for (const IrOperand& operand : node.operands) {
      const Origin origin =
          operand.kind == kNode ? values_[operand.node] : Origin{operand, {}, true};
      if (origin.operand.kind == kEffect) {
        kernel.has_effect = true;
      } else {
        kernel.inputs.push_back(origin);
      }
    }
    kernel.is_kernel = !is_one_of(node.op, "Load Depend UpdateState TupleGetItem MakeTuple Return");
    values_.push_back(value_of(node, kernel, index));
    nodes_.push_back(kernel);
    if (kernel.is_kernel || node.op == "Return") note_uses(kernel.inputs);
  }

 private:
  Origin value_of(const IrNode& node, const KernelNode& kernel, size_t index) const {
    if (node.op == "UpdateState") return {{kEffect}};
    if (kernel.is_kernel || node.op == "MakeTuple") return {{kNode, index}};
    if (kernel.inputs.empty()) return {{kernel.has_effect ? kEffect : kInput}};
    Origin first = kernel.inputs.front();
    if (node.op == "Load") first.is_reference = false;
    if (node.op == "Depend" && ir_[index].operands.front().kind == kNode)
      return values_[ir_[index].operands.front().node];
    if (node.op != "TupleGetItem") return first;
    const std::string& literal = kernel.inputs.back().operand.text;  // "I64(2)".
    const size_t open = literal.find('(') + 1;
    first.output = parse_index(std::string_view(literal).substr(open, literal.find(')') - open));
    if (first.operand.kind != kNode || !first.output) return {};
    if (nodes_[first.operand.node].is_kernel) return first;
    const std::vector<Origin>& items = nodes_[first.operand.node].inputs;
    return *first.output < std::ssize(items) ? items[static_cast<size_t>(*first.output)] : Origin{};
  }

  void note_uses(std::vector<Origin> pending) {
    while (!pending.empty()) {
      const Origin origin = std::move(pending.back());
      pending.pop_back();
      if (origin.operand.kind != kNode) continue;
      KernelNode& maker = nodes_[origin.operand.node];
      if (origin.output) {
        maker.used_outputs.insert(*origin.output);
      } else if (!std::exchange(maker.is_used_whole, true) && !maker.is_kernel) {
        pending.insert(pending.end(), maker.inputs.begin(), maker.inputs.end());
      }
    }
  }

  const std::vector<IrNode>& ir_;
  std::vector<KernelNode>& nodes_;
  std::vector<Origin> values_;  // What each node stands for.
};

}  // namespace

KernelGraph resolve_kernels(IrFile ir) {
  KernelGraph graph{std::move(ir)};
  Resolver resolver(graph);
  for (const IrNode& node : graph.ir.nodes) resolver.add(node);
  return graph;
}

}  // namespace tensorprobe::graph_dump
