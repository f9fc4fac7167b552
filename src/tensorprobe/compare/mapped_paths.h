#pragma once

#include "tensorprobe/compare/mappings.h"
#include "tensorprobe/compare/renaming.h"

namespace tensorprobe {

// The target's paths of modules and parameters that the cell and layer mappings change.
Renaming::Moves mapped_paths(const Graph& target, const Mappings& mappings);

}  // namespace tensorprobe
