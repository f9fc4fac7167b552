#pragma once

// Looks up records of a recording, for `show` and for Python.

#include <functional>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// What is empty, or not set, selects everything.
struct RecordQuery {
  std::string name;    // A part of a record's name, or a pattern.
  std::string module;  // A module's path, with all that is in it, or a pattern.
  std::optional<int64_t> step;
  std::optional<int64_t> rank;

  bool selects(const Record& record) const;
};

// Visits each selected step of each rank that can be read. Returns what is missing or broken.
using GraphVisitor = std::function<void(const Location&, const Graph&)>;
std::vector<std::string> for_each_graph(const Path& dump, const RecordQuery& query,
                                        const GraphVisitor& visit);

// A flat object with the same keys for every leaf. docs/api.md lists them.
Json::Object leaf_row(const Location& place, const Graph& graph, const Node& node,
                      const Leaf& leaf);

// A record and its leaves, as lines for a terminal.
std::string describe_record(const Node& node);

}  // namespace tensorprobe
