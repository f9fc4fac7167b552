#pragma once

// What an IR says of its kernels, once the nodes that only pass values on are seen through.

#include <set>

#include "tensorprobe/recording/graph_dump/ir_file.h"
#include "tensorprobe/recording/graph_dump/scopes.h"

namespace tensorprobe::graph_dump {

struct Origin {
  IrOperand operand;
  std::optional<int64_t> output;  // Of a kernel that has several.
  bool is_reference = false;      // The parameter itself, which the kernel may write.
};

struct KernelNode {
  bool is_kernel = false;
  std::vector<Origin> inputs;
  bool has_effect = false;
  bool is_used_whole = false;
  std::set<int64_t> used_outputs;
  Scope scope;

  bool is_used(int64_t output) const { return is_used_whole || used_outputs.contains(output); }
};

struct KernelGraph {
  IrFile ir;
  std::vector<KernelNode> nodes;  // One for each of the IR's.
};

KernelGraph resolve_kernels(IrFile ir);

}  // namespace tensorprobe::graph_dump
