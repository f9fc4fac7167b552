#include "tensorprobe/compare/merge/intermediates.h"

#include <algorithm>

namespace tensorprobe::merge {
namespace {

constexpr double kLeastRatio = 10;

// Nothing unless both runs have values there.
std::optional<double> error_at(const StepPair& pair, Port port) {
  const Leaf* golden = port.leaf == kNone ? nullptr : pair.golden_leaf(port);
  if (golden == nullptr || golden->tensor == nullptr || pair.leaf(port).tensor == nullptr)
    return std::nullopt;
  const TensorInfo& target = *pair.leaf(port).tensor;
  const Measurement measured = measure(target, *golden->tensor, nullptr);
  if (!measured.is_known()) return std::nullopt;
  return std::max({measured.error(), rounding_of(target), rounding_of(*golden->tensor)});
}

bool unpair_beyond(StepPair& pair, size_t node, double limit) {
  bool has_any = false;
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    if (error_at(pair, port).value_or(0) <= limit ||
        !parameter_name(pair.target[node], pair.leaf(port)).empty()) {
      continue;
    }
    pair.cell(port).golden = {};
    has_any = true;
  }
  return has_any;
}

}  // namespace

void unpair_intermediates(StepPair& pair) {
  const Graph& graph = pair.target;
  const std::vector<Trace::Links>& links = graph.trace().links;
  std::vector<bool> has_modules(graph.size());
  for (size_t node = 0; node < graph.size(); ++node) {
    if (graph[node].record->kind == RecordKind::kModule && links[node].parent != kNone)
      has_modules[links[node].parent] = true;
  }
  std::vector<bool> is_apart(graph.size());
  for (size_t node = 0; node < graph.size(); ++node) {
    if (graph[node].record->kind != RecordKind::kCall || pair.alignment.is_certain[node]) continue;
    const size_t layer = links[node].parent;
    if (graph[node].forward != kNone) {
      if (is_apart[graph[node].forward]) unpair_beyond(pair, node, 0);
    } else if (layer != kNone && !has_modules[layer]) {
      const std::optional<double> error = error_at(pair, {layer, first_result(graph[layer])});
      is_apart[node] = error && unpair_beyond(pair, node, kLeastRatio * *error);
    }
  }
}

}  // namespace tensorprobe::merge
