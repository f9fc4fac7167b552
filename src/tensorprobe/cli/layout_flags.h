#pragma once

// The flags that give the parallel layouts of the runs, as msprobe spells them.

#include <array>
#include <vector>

#include "tensorprobe/base/json.h"
#include "tensorprobe/compare/merge/parallel_sizes.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace tensorprobe {

using Layouts = std::array<ParallelSizes, 2>;

// Each takes the target's value, and then the golden run's.
void add_layout_flags(CLI::App& command, Layouts& layouts);

// "parallel_merge" in msprobe's compare.json, which `origin` names.
void read_parallel_merge(const Json& merge, const std::string& origin, Layouts& layouts);

}  // namespace tensorprobe
