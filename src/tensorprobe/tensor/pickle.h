#pragma once

// Reads a pickle as data. A call is recorded as a node of the graph; nothing is ever looked up or
// run.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe {

// The graph may have cycles, through `contents` and `state`.
struct PickleNode {
  enum class Kind : uint8_t {
    kOther,       // None, a float, bytes, or an integer beyond 64 bits.
    kInteger,     // Booleans too.
    kText,        // `text`.
    kGlobal,      // `text` is "module.name".
    kTuple,       // `items`.
    kContainer,   // A list, a set or a dict.
    kCall,        // `items` are the callable and the tuple of its arguments.
    kPersistent,  // `items` is the persistent id.
  };

  Kind kind = Kind::kOther;
  bool has_keys = false;  // Then `contents` are keys and values in turn.
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleNode*> items;
  std::vector<const PickleNode*> contents;  // What was put into a container, or a call's result.
  const PickleNode* state = nullptr;

  // A dict's value or an object's attribute. If there is none, a node of kind kOther.
  const PickleNode& operator[](std::string_view key) const;

  std::optional<int64_t> as_integer() const {
    return kind == Kind::kInteger ? std::optional(integer) : std::nullopt;
  }
};

class Pickle {
 public:
  static constexpr size_t kMostParts = 2'000'000;

  explicit Pickle(std::string_view bytes, size_t most_parts = kMostParts);

  const PickleNode& root() const { return *root_; }
  const std::deque<PickleNode>& nodes() const { return nodes_; }
  // How many of the bytes were the pickle.
  size_t size() const { return size_; }

 private:
  std::deque<PickleNode> nodes_;
  const PickleNode* root_;
  size_t size_;
};

}  // namespace tensorprobe
