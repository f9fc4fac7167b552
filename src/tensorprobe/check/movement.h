#pragma once

// How far a result moves when its call is run again on slightly different inputs.

#include "tensorprobe/capture/free_benchmark_options.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// What "add_noise" adds to a value of this dtype.
double noise_for(DType dtype);

// The largest change that passes, where the inputs changed by `input_change`.
double change_limit(DType dtype, Perturbation perturbation, double input_change);

// The most that an element changes, over its own size or the typical one, whichever is more. It is
// infinite if a NaN or an Inf comes or goes, or the shape changes.
double largest_change(const View& original, const View& perturbed);

}  // namespace tensorprobe
