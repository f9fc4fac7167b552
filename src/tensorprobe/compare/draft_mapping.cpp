#include "tensorprobe/compare/draft_mapping.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/sequence_diff.h"

namespace tensorprobe {
namespace {

constexpr double kLeastShareOfModules = 0.15;

enum Round : uint8_t { kName, kValues, kClass, kSizes, kResult, kRounds };

struct Layer {
  std::string_view path;
  std::string renamed;
  std::string_view recorded_class = "Module";  // Level L1 has no classes.
  std::string_view common_class;
  std::map<std::string, const TensorInfo*> weights;
  int64_t result_count = 0;
  size_t end = 0;  // Its last forward record.
  bool is_shared = false;
};

using Paths = std::set<std::string>;

Paths paths_of(const Graph& graph, const Renaming& renaming) {
  Paths paths;
  for (const std::string_view module : graph.modules()) paths.insert(renaming(module));
  return paths;
}

// In the order in which they end, without the root.
std::vector<Layer> layers_of(const Graph& graph, const Renaming& renaming, const Paths& others) {
  std::vector<Layer> layers(graph.modules().size());
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const Record& record = *node.record;
    const size_t result = first_result(node);
    Layer& layer = layers[node.module];
    if (record.kind == RecordKind::kModule) {
      layer.recorded_class = node.recorded_subject();
      layer.common_class = node.subject;
    }
    if (record.phase != Phase::kForward || result == kNone) continue;
    layer.path = record.module;
    // Without a record of the module itself, its last call stands for it.
    if (record.kind == RecordKind::kModule || layer.common_class.empty()) {
      layer.end = index;
      layer.result_count = element_count(node.leaves[result].tensor->shape);
    }
    for (const Leaf& leaf : node.leaves) {
      std::string name = parameter_name(node, leaf);
      if (!name.empty() && leaf.tensor->requires_grad != false)
        layer.weights.emplace(std::move(name), leaf.tensor);
    }
  }
  for (Layer& layer : layers) {
    layer.renamed = renaming(layer.path);
    layer.is_shared = others.contains(layer.renamed);
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.renamed.empty(); });
  std::ranges::sort(layers, {}, &Layer::end);
  return layers;
}

uint64_t key_of(const Layer& layer, Round round) {
  const std::hash<std::string_view> hash;
  if (round == kName || layer.is_shared) return hash(layer.renamed);
  auto key = static_cast<uint64_t>(layer.result_count);
  if (round == kResult) return mixed(key, layer.weights.empty() ? 0 : 1);
  uint64_t weights = 0;  // In any order.
  for (const auto& [name, tensor] : layer.weights) {
    const auto count = static_cast<uint64_t>(element_count(tensor->shape));
    weights += mixed(count, round == kValues ? std::hash<double>()(peak_of(*tensor)) : 0);
  }
  key = mixed(key, weights);
  return round == kSizes ? key : mixed(key, hash(layer.common_class));
}

// Layers that have the same weights are the same, in whichever order they run.
std::map<size_t, size_t> pair_by_weights(const std::array<std::vector<Layer>, 2>& layers) {
  std::map<uint64_t, std::array<std::vector<size_t>, 2>> by_key;
  for (size_t side = 0; side < 2; ++side) {
    for (size_t at = 0; at < layers[side].size(); ++at) {
      const Layer& layer = layers[side][at];
      if (layer.is_shared || !layer.weights.empty())
        by_key[key_of(layer, kValues)][side].push_back(at);
    }
  }
  std::map<size_t, size_t> pairs;
  for (const auto& [key, sides] : by_key) {
    if (sides[0].size() == 1 && sides[1].size() == 1) pairs.emplace(sides[0][0], sides[1][0]);
  }
  return pairs;
}

std::map<size_t, size_t> pair_layers(const std::array<std::vector<Layer>, 2>& layers) {
  std::map<size_t, size_t> pairs = pair_by_weights(layers);
  std::array<std::vector<size_t>, 2> places;
  std::array<std::map<size_t, size_t>, 2> anchors;
  for (const auto& [target, golden] : pairs) anchors[0][target] = anchors[1][golden] = target;
  for (size_t side = 0; side < 2; ++side) {
    places[side].resize(layers[side].size());
    std::iota(places[side].begin(), places[side].end(), 0);
  }
  const auto key = [&](size_t side, size_t at, size_t round) {
    const auto anchor = anchors[side].find(at);
    return anchor != anchors[side].end() ? mixed(0, anchor->second)
                                         : key_of(layers[side][at], Round(round));
  };
  match_in_rounds(places[0], places[1],
                  {kRounds, key, [&](size_t target, size_t golden) { pairs[target] = golden; }});
  return pairs;
}

}  // namespace

NamePairs draft_cell_mapping(const StepPair& pair) {
  const Alignment& alignment = pair.alignment;
  const Paths targets = paths_of(pair.target, alignment.target_paths);
  const Paths goldens = paths_of(pair.golden, alignment.golden_paths);
  if (std::ranges::includes(targets, goldens) || std::ranges::includes(goldens, targets)) return {};
  const std::array layers{layers_of(pair.target, alignment.target_paths, goldens),
                          layers_of(pair.golden, alignment.golden_paths, targets)};
  const auto name = [](std::string_view path, const Layer& layer) {
    return std::string(path) + "." + std::string(layer.recorded_class);
  };
  NamePairs draft;
  double guesses = 0;
  for (const auto& [t, g] : pair_layers(layers)) {
    const Layer& target = layers[0][t];
    const Layer& golden = layers[1][g];
    const bool is_own_class = !target.common_class.empty() &&
                              target.common_class == golden.common_class &&
                              family_of(target.common_class) == Family::kUnknown;
    guesses += !target.is_shared && (is_own_class || !target.weights.empty()) ? 1 : 0;
    // A module goes along with a renamed one around it, unless it has an entry too.
    draft.emplace_back(name(target.path, target), name(golden.path, golden));
  }
  // A port has its own Cells for activations and the like, and those need no mapping.
  const auto with_weights = [](const std::vector<Layer>& list) {
    return std::ranges::count_if(list, [](const Layer& layer) { return !layer.weights.empty(); });
  };
  const auto fewest =
      static_cast<double>(std::min(with_weights(layers[0]), with_weights(layers[1])));
  return guesses > 0 && guesses >= kLeastShareOfModules * fewest ? draft : NamePairs{};
}

}  // namespace tensorprobe
