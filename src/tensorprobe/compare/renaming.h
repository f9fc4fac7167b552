#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// Takes what wrappers have added out of one run's paths of modules and parameters.
struct Renaming {
  using Moves = std::map<std::string, std::string, std::less<>>;

  std::string prefix;  // The path of the model within a wrapper of the user's own.
  Moves moves;         // What the user's mappings say. A module takes all that is in it along.
  Moves synonyms;      // For whole paths, once all that is done.

  std::string operator()(std::string_view path) const;
};

// One for each run, so that as many of their paths agree as can.
std::pair<Renaming, Renaming> find_renamings(const Graph& target, const Graph& golden,
                                             Renaming::Moves of_target);

}  // namespace tensorprobe
