#pragma once

// The tensors by which a module is followed from step to step.

#include <map>
#include <string>

#include "tensorprobe/report/page/model_tree.h"

namespace tensorprobe::page {

// By module, then by what it is: "output", "gradient of weight". Each is a leaf of the target. Of a
// module that runs several times in a step, it is the first call's.
using Series = std::map<std::pair<std::string_view, std::string>, Port>;
Series find_series(const Rows& rows, const ModelTree& tree);

// The L2 norm of all parameters' gradients. NaN if there are none, and Inf if any is not finite.
double gradient_norm(const Graph& graph);

// web/data/series.js reads it.
void pack_series(const Rows& rows, const Series& series, Packer& out);

}  // namespace tensorprobe::page
