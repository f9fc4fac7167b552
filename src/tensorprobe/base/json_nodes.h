#pragma once

// JSON as a flat list of nodes that point into the text. Reading it allocates nothing for each
// value, which for a dump would cost more than all the rest.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "tensorprobe/base/json.h"

namespace tensorprobe {

// A value. What an array or an object holds follows it directly, in the same list.
struct JsonNode {
  enum class Kind : uint8_t { kNull, kFalse, kTrue, kNumber, kString, kArray, kObject };

  class Iterator {
   public:
    explicit Iterator(const JsonNode* node) : node_(node) {}
    const JsonNode& operator*() const { return *node_; }
    void operator++() { node_ += node_->extent; }
    bool operator==(const Iterator&) const = default;

   private:
    const JsonNode* node_;
  };

  struct Children {
    const JsonNode* first = nullptr;
    const JsonNode* last = nullptr;
    size_t size = 0;

    Iterator begin() const { return Iterator(first); }
    Iterator end() const { return Iterator(last); }
  };

  std::string_view key;   // Of a member of an object.
  std::string_view text;  // Empty unless it is a string.
  Number value;           // Of a number.
  uint32_t extent = 1;    // The nodes that it takes, with itself.
  uint32_t size = 0;      // Its items or members.
  Kind kind = Kind::kNull;

  // These answer as Json's do.
  bool is_null() const { return kind == Kind::kNull; }
  bool is_true() const { return kind == Kind::kTrue; }
  bool is_boolean() const { return kind == Kind::kTrue || kind == Kind::kFalse; }
  const Number* number() const { return kind == Kind::kNumber ? &value : nullptr; }
  const int64_t* integer() const { return std::get_if<int64_t>(number()); }
  Children items() const { return kind == Kind::kArray ? children() : Children{}; }
  Children members() const { return kind == Kind::kObject ? children() : Children{}; }
  const JsonNode& operator[](std::string_view name) const;

  Json json() const;

 private:
  Children children() const { return {this + 1, this + extent, size}; }
};

inline constexpr JsonNode kNullNode;

inline const JsonNode& JsonNode::operator[](std::string_view name) const {
  for (const JsonNode& member : members()) {
    if (member.key == name) return member;
  }
  return kNullNode;
}

// The first is the value itself. They point into it.
std::vector<JsonNode> nodes_of(const Json& value);

// As parse_json and read_json. Nodes last as long as the visit. With an empty `streamed_key` the
// root itself is visited, and the result is null.
using NodeVisitor = std::function<void(const JsonNode& node)>;
Json parse_json_nodes(std::string_view text, std::string_view origin, std::string_view streamed_key,
                      const NodeVisitor& visit);
Json read_json_nodes(const Path& path, std::string_view streamed_key, const NodeVisitor& visit);

}  // namespace tensorprobe
