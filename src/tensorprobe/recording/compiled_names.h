#pragma once

// A call of compiled code is one record, which stands for all that happens inside it.

#include <string_view>

namespace tensorprobe {

// MindSpore's, which may hold the backward pass and the optimizer too.
inline bool names_compiled_graph(std::string_view name) { return name.starts_with("Jit."); }

// Of either framework.
inline bool names_compiled_code(std::string_view name) {
  return name.starts_with("Compiled.") || names_compiled_graph(name);
}

}  // namespace tensorprobe
