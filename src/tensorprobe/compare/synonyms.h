#pragma once

#include "tensorprobe/compare/renaming.h"

namespace tensorprobe {

// The target's modules and parameters that the golden run has under another name, in the same
// place: MindSpore's "gamma" for "weight", or the one parameter of a module that has a certain
// shape. Both names are as the renamings leave them.
Renaming::Moves find_synonyms(const Graph& target, const Graph& golden,
                              const std::pair<Renaming, Renaming>& paths);

}  // namespace tensorprobe
