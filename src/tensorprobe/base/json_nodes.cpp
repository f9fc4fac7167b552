#include "tensorprobe/base/json_nodes.h"

namespace tensorprobe {
namespace {

using Kind = JsonNode::Kind;

void append_nodes(std::string_view key, const Json& value, std::vector<JsonNode>& nodes) {
  const size_t at = nodes.size();
  nodes.push_back({key, value.text()});
  for (const Json& item : value.items()) append_nodes({}, item, nodes);
  for (const auto& [name, member] : value.members()) append_nodes(name, member, nodes);
  JsonNode& node = nodes[at];
  node.extent = static_cast<uint32_t>(nodes.size() - at);
  node.size = static_cast<uint32_t>(value.items().size() + value.members().size());
  if (value.boolean() != nullptr) node.kind = value.is_true() ? Kind::kTrue : Kind::kFalse;
  if (value.string() != nullptr) node.kind = Kind::kString;
  if (value.array() != nullptr) node.kind = Kind::kArray;
  if (value.object() != nullptr) node.kind = Kind::kObject;
  if (value.number() == nullptr) return;
  node.kind = Kind::kNumber;
  node.value = *value.number();
}

}  // namespace

Json JsonNode::json() const {
  if (kind == Kind::kArray) {
    Json::Array array;
    array.reserve(size);
    for (const JsonNode& item : items()) array.push_back(item.json());
    return array;
  }
  if (kind == Kind::kObject) {
    Json::Object object;
    object.reserve(size);
    for (const JsonNode& member : members()) object.emplace_back(member.key, member.json());
    return object;
  }
  if (kind == Kind::kString) return text;
  if (kind == Kind::kNumber) return value;
  return is_null() ? Json() : Json(is_true());
}

std::vector<JsonNode> nodes_of(const Json& value) {
  std::vector<JsonNode> nodes;
  append_nodes({}, value, nodes);
  return nodes;
}

}  // namespace tensorprobe
