#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorprobe/recording/trace.h"
#include "tensorprobe/report/page/packer.h"

namespace tensorprobe::page {

// The call stacks of all steps and ranks, each once.
class StackIndex {
 public:
  // Returns the number of each of the trace's stacks. They count from 1, and 0 stands for none.
  std::vector<size_t> add(const Trace& trace);

  void pack(Packer& out) const;

 private:
  std::unordered_map<std::string, size_t> frames_;
  std::map<std::vector<size_t>, size_t> stacks_;
};

}  // namespace tensorprobe::page
