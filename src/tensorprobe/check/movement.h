#pragma once

// How far a result moves when its call is run again on slightly different inputs.

#include <optional>

#include "tensorprobe/capture/free_benchmark_options.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// Changes contiguous floats in place, by "add_noise", "bit_noise" or "change_value". Returns how
// far that should move a result, or nothing if no value has changed.
std::optional<double> perturb(const View& values, Perturbation perturbation);

// The largest change that passes, where the inputs changed by `input_change`.
double change_limit(DType dtype, Perturbation perturbation, double input_change);

// The most that an element changes, over its own size or the typical one, whichever is more. It is
// infinite if a NaN or an Inf comes or goes, or the shape changes.
double largest_change(const View& original, const View& perturbed);
// The same, of the elements that stay when both runs are made in float64. The shapes are equal.
double largest_undue_change(const View& original, const View& perturbed, const View& exact_original,
                            const View& exact_perturbed);

}  // namespace tensorprobe
