#pragma once

// A pipeline cuts a model into segments: one on each stage, or several where stages are virtual.
// Each may number its layers from 0, or have names of its own.

#include <map>

#include "tensorprobe/compare/merge/grid.h"

namespace tensorprobe::merge {

struct Segment {
  size_t stage;
  std::string chunk;  // The path of its model in a list of them. Empty if it is the whole stage.
  std::map<std::string, std::string, std::less<>> moves;  // A module takes its contents along.
  std::vector<std::string> weighted;  // The modules that use weights, in order, as recorded.

  // The path of a module or a parameter in the whole model.
  std::string renamed(std::string_view path) const;
};

// Whether a record is of a module that calls nothing, and returns what it is given.
bool is_identity(const Node& node);

// In the order of the forward pass, with layers numbered through.
std::vector<Segment> find_segments(const Grid& grid, const ParallelSizes& sizes);

// If the pipeline's modules have other paths than the other run's, but are as many, the n-th takes
// the path of the n-th.
void adopt_paths(std::vector<Segment>& pipeline, const std::vector<Segment>& other);

}  // namespace tensorprobe::merge
