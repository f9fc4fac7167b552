#pragma once

// The launches of kernels in one step of one rank, each with its node in the IR.

#include <deque>
#include <map>

#include "tensorprobe/recording/graph_dump/dumped_tensor.h"
#include "tensorprobe/recording/graph_dump/kernel_graph.h"

namespace tensorprobe::graph_dump {

struct Launch {
  std::string op;
  std::string name;  // With its scope, and the number that its files have.
  int64_t time = 0;
  std::map<int64_t, TensorInfo> inputs;  // By slot.
  std::map<int64_t, TensorInfo> outputs;
  const KernelGraph* graph = nullptr;  // Null without an IR, or if it has no such node.
  size_t node = kNoNode;
};

struct Launches {
  std::vector<Launch> list;  // In the order of the program, whichever thread ran first.
  std::deque<KernelGraph> graphs;
  std::map<std::string, Path, std::less<>> files;  // By data_name.
  std::vector<std::string> problems;
};

Launches read_launches(const std::vector<Path>& folders);

}  // namespace tensorprobe::graph_dump
