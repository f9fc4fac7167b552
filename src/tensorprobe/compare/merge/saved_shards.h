#pragma once

// Where the pieces were saved whole, their sketches can be taken anew, by any global index.

#include <array>

#include "tensorprobe/compare/merge/whole.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe::merge {

// Gives each saved piece that has no sketch, as in msprobe's dumps, one. Throws on a broken file.
void read_sketches(Pieces& pieces);

// Finds along which axes the shards of each run join, so that their wholes have like sketches. If
// no way makes them alike, their order is unknown or wrong, and only `must_be_in_order` insists.
void place_by_files(std::array<Pieces*, 2> pieces, std::array<TensorInfo*, 2> wholes,
                    bool must_be_in_order);

// The relative error of each piece against its part of a saved whole. Empty where that is unknown.
std::vector<double> errors_by_files(const Pieces& pieces, const Pieces& whole);

}  // namespace tensorprobe::merge
