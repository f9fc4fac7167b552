#pragma once

// The text in which MindSpore prints a graph. Lines of an unknown form are passed over.

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe::graph_dump {

inline constexpr size_t kNoNode = SIZE_MAX;

struct IrOperand {
  enum class Kind : uint8_t { kNode, kParameter, kInput, kConstant, kLiteral, kEffect };

  Kind kind = Kind::kInput;
  size_t node = kNoNode;  // Always an earlier one.
  std::string text;       // A parameter's name, or a literal as it is printed.
};

struct IrNode {
  std::string op;
  std::string name;  // "Default/fc-Dense/MatMul-op0".
  int64_t line = 0;  // In the IR file.
  std::vector<IrOperand> operands;
  std::string id;          // Copies of one node share it.
  std::string forward_id;  // That of the node which this one differentiates.
  bool is_gradient = false;
  std::vector<SourceLine> frames;  // Outermost first. A gradient has those of its forward node.
};

struct IrFile {
  Path path;
  std::optional<int64_t> graph;  // Its number, if it is a graph of kernels.
  std::vector<IrNode> nodes;
};

// Throws if the file has no named node.
IrFile read_ir(const Path& path);

}  // namespace tensorprobe::graph_dump
