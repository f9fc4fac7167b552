#pragma once

// The folders that MindSpore's dumper writes. Each holds the kernels of one graph in one step.

#include "tensorprobe/recording/layout.h"

namespace tensorprobe::graph_dump {

inline constexpr std::string_view kStatisticFile = "statistic.csv";
inline constexpr std::string_view kMappingFile = "mapping.csv";

// `path` is any folder of such a dump, or a statistic.csv. Nothing if it is neither.
std::optional<Layout> find_kernel_layout(const Path& path);

// What a dump says of the graph whose kernels a folder holds. These files need not exist.
struct GraphFiles {
  std::optional<int64_t> graph;
  Path ir;
  Path execution_order;
  Path settings;
};
GraphFiles graph_files(const Path& folder);

// The IR files that lie beside this one, of the graphs that were compiled before it.
std::vector<Path> earlier_graphs(const Path& ir);

}  // namespace tensorprobe::graph_dump
