#pragma once

// Reads a pickle as data. A call is recorded as a node of the graph; nothing is ever looked up or
// run.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe {

struct PickleNode {
  enum class Kind : uint8_t {
    kOther,       // None, a float, bytes, or an empty list or dict.
    kInteger,     // Booleans too.
    kText,        // `text`.
    kGlobal,      // `text` is "module.name".
    kTuple,       // `items`.
    kAppended,    // `items` are a list, then what was put into it.
    kAssigned,    // `items` are a dict, then keys and values in turn.
    kCall,        // `items` are the callable and the tuple of its arguments.
    kPersistent,  // `items` is the persistent id.
  };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleNode*> items;
};

class Pickle {
 public:
  explicit Pickle(std::string_view bytes);

  const PickleNode& root() const { return *root_; }

 private:
  std::deque<PickleNode> nodes_;
  const PickleNode* root_;
};

}  // namespace tensorprobe
