#pragma once

// The leaves that the data and api mappings pair.

#include <optional>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/compare/mappings.h"

namespace tensorprobe {

struct MappedRows {
  std::map<size_t, size_t> nodes;
  std::map<Port, Port> leaves;    // To nothing where the golden run lacks the row.
  std::vector<std::string> idle;  // The names that a run lacks.
};

MappedRows mapped_rows(const Graph& target, const Graph& golden, const NamePairs& rows);

// The leaf of `golden` that the api mapping gives to a target's leaf, which may be kNone. Nothing
// if the mapping does not say.
std::optional<size_t> mapped_argument(const Node& target, const Leaf& leaf, const Node& golden,
                                      const Mappings& mappings);

}  // namespace tensorprobe
