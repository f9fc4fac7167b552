#include "tensorprobe/compare/mapped_paths.h"

#include <algorithm>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Level L1 has the paths of modules, but not their classes.
constexpr std::string_view kUnknownClass = "?";

// The class at each path. A parameter has none.
using Classes = std::map<std::string, std::string, std::less<>>;

Classes classes_of(const Graph& graph) {
  Classes classes;
  for (const Node& node : graph.nodes()) {
    const Record& record = *node.record;
    for (const std::string* name : {&record.name, &record.parent}) {
      const ParsedName parsed = parse_name(*name);
      if (parsed.kind == RecordKind::kModule) classes[std::string(parsed.path)] = parsed.subject;
    }
    for (const auto& [name, value] : record.parameters) {
      classes.try_emplace(record.module.empty() ? name : record.module + "." + name);
    }
  }
  for (const Node& node : graph.nodes()) {
    if (node.record->kind == RecordKind::kCall)
      classes.try_emplace(node.record->module, kUnknownClass);
  }
  return classes;
}

std::string_view without_kind(std::string_view name) {
  for (const std::string_view kind : {"Cell.", "Module."}) {
    if (name.starts_with(kind)) return name.substr(kind.size());
  }
  return name;
}

std::string by_cells(const std::string& path, const std::string& type, const NamePairs& cells) {
  std::string name = path + "." + type;
  const auto exact = std::ranges::find_if(cells, [&](const auto& pair) {
    const std::string_view key = without_kind(pair.first);
    return key == name ||
           (type == kUnknownClass && !key.ends_with('.') && key.substr(0, key.rfind('.')) == path);
  });
  if (exact != cells.end()) {
    name = without_kind(exact->second);
  } else {
    for (const auto& [from, to] : cells) {
      if (const size_t at = name.find(from); at != std::string::npos)
        name.replace(at, from.size(), to);
    }
  }
  return name.substr(0, name.rfind('.'));
}

class LayerWalk {
 public:
  LayerWalk(const Classes& classes, const Mappings& mappings)
      : classes_(classes), layers_(mappings.layers) {}

  std::string golden_path(std::string_view path) const {
    std::string golden;
    for (size_t at = 0; at < path.size();) {
      const std::string_view rest = path.substr(at);
      const auto* child = longest_child(path.substr(0, at == 0 ? 0 : at - 1), rest);
      const std::string_view own = child != nullptr ? child->first : rest.substr(0, rest.find('.'));
      const std::string_view other = child != nullptr ? child->second : own;
      golden.append(golden.empty() || other.empty() ? "" : ".").append(other);
      at += own.size() + 1;
    }
    return golden;
  }

 private:
  const NamePairs::value_type* longest_child(std::string_view parent, std::string_view rest) const {
    std::vector<std::string_view> types;
    if (parent.empty()) types = {"TopLayer", "Cell"};
    if (const auto found = classes_.find(parent); found != classes_.end())
      types.emplace_back(found->second);
    const NamePairs::value_type* longest = nullptr;
    for (const std::string_view type : types) {
      const auto children = layers_.find(type);
      if (children == layers_.end()) continue;
      for (const auto& child : children->second) {
        const size_t size = child.first.size();
        const bool fits =
            rest.starts_with(child.first) && (rest.size() == size || rest[size] == '.');
        if (fits && (longest == nullptr || size > longest->first.size())) longest = &child;
      }
    }
    return longest;
  }

  const Classes& classes_;
  const decltype(Mappings::layers)& layers_;
};

}  // namespace

Renaming::Moves mapped_paths(const Graph& target, const Mappings& mappings) {
  Renaming::Moves moves;
  if (mappings.cells.empty() && mappings.layers.empty()) return moves;
  const Classes classes = classes_of(target);
  const LayerWalk layers(classes, mappings);
  for (const auto& [path, type] : classes) {
    std::string golden = layers.golden_path(path);
    if (!type.empty() && !path.empty()) golden = by_cells(golden, type, mappings.cells);
    if (golden != path) moves.emplace(path, std::move(golden));
  }
  return moves;
}

}  // namespace tensorprobe
