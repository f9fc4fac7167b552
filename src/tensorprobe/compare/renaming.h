#pragma once

#include <string>
#include <string_view>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// Takes what wrappers have added out of one run's paths of modules and parameters.
struct Renaming {
  std::string prefix;  // The path of the model within a wrapper of the user's own.

  std::string operator()(std::string_view path) const;
};

// One for each run, so that as many of their paths agree as can.
std::pair<Renaming, Renaming> find_renamings(const Graph& target, const Graph& golden);

}  // namespace tensorprobe
