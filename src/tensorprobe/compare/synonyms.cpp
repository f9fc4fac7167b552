#include "tensorprobe/compare/synonyms.h"

#include <array>
#include <set>
#include <tuple>

#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

// A module has no tensor.
using Names = std::map<std::string, const TensorInfo*>;

Names names_in(const Graph& graph, const Renaming& renaming) {
  std::map<std::string, const TensorInfo*> recorded;
  for (const std::string_view module : graph.modules()) recorded.emplace(module, nullptr);
  for (const Node& node : graph.nodes()) {
    for (const Leaf& leaf : node.leaves) {
      if (std::string name = parameter_name(node, leaf); !name.empty())
        recorded.emplace(std::move(name), leaf.tensor);
    }
  }
  Names names;
  for (const auto& [name, tensor] : recorded) names.emplace(renaming(name), tensor);
  return names;
}

// Pairs the names that are alone in having their key, on both sides, and takes them out.
template <typename Key>
void pair_unique(std::array<Names, 2>& names, Key key_of, Renaming::Moves& synonyms) {
  std::map<std::string, std::array<std::vector<std::string>, 2>> by_key;
  for (size_t side = 0; side < 2; ++side) {
    for (const auto& [name, tensor] : names[side])
      by_key[key_of(name, tensor)][side].push_back(name);
  }
  for (const auto& [key, sides] : by_key) {
    if (sides[0].size() != 1 || sides[1].size() != 1) continue;
    if (sides[0][0] != sides[1][0]) synonyms.emplace(sides[0][0], sides[1][0]);
    for (size_t side = 0; side < 2; ++side) names[side].erase(sides[side][0]);
  }
}

std::string place_and_shape(const std::string& name, const TensorInfo* tensor) {
  if (tensor == nullptr) return name;
  const std::string_view module = std::string_view(name).substr(0, name.rfind('.') + 1);
  return common_path(module) + shape_text(tensor->shape) +
         (tensor->requires_grad == false ? " frozen" : "");
}

}  // namespace

Renaming::Moves find_synonyms(const Graph& target, const Graph& golden,
                              const std::pair<Renaming, Renaming>& paths) {
  std::array names{names_in(target, paths.first), names_in(golden, paths.second)};
  Renaming::Moves synonyms;
  pair_unique(
      names, [](const std::string& name, const TensorInfo*) { return name; }, synonyms);
  pair_unique(
      names, [](const std::string& name, const TensorInfo*) { return common_path(name); },
      synonyms);
  pair_unique(names, place_and_shape, synonyms);
  return synonyms;
}

}  // namespace tensorprobe
