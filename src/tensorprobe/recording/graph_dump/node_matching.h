#pragma once

// Which node of the IR a dumped kernel is.
//
// MindSpore writes a dump's IR first, and then numbers the nodes of each scope and operator anew:
// in the order in which the IR lists them, going on from the graphs before. So a file's "-op2" is
// seldom the IR's "-op2".

#include <set>
#include <unordered_map>

#include "tensorprobe/recording/graph_dump/ir_file.h"

namespace tensorprobe::graph_dump {

// `kernels` are the flat names of all that was dumped of the graph. One that has no node is absent.
std::unordered_map<std::string, size_t> match_nodes(const IrFile& ir,
                                                    const std::set<std::string>& kernels);

}  // namespace tensorprobe::graph_dump
