#pragma once

// The plain arguments of a call by their meaning, however a framework spells or orders them.

#include <string>
#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

struct Setting {
  std::string name;  // PyTorch's: "eps".
  Json value;        // A number, a string or a boolean.
  size_t leaf;       // kNone for a default.
};

// A setting that both calls have.
struct SettingPair {
  Setting target;
  Setting golden;

  // By more than storing one of them as a float32 would.
  bool differs() const;
};

// For two calls of one operation, or two updates.
std::vector<SettingPair> shared_settings(const Node& target, const Node& golden);

}  // namespace tensorprobe
