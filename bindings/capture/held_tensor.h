#pragma once

// Tensors that a live check holds. `queue` is the bridge's device queue.

#include <nanobind/nanobind.h>

#include "tensorprobe/capture/cuts.h"
#include "tensorprobe/capture/live/held_values.h"

namespace tensorprobe::bindings {

nanobind::list cuts_to_python(const std::vector<Cut>& cuts);

HeldPtr borrowed_tensor(nanobind::handle queue, nanobind::handle tensor,
                        const std::vector<Cut>& cuts);

// Null if the device has no room.
HeldPtr copied_tensor(nanobind::handle queue, nanobind::handle tensor,
                      const std::vector<Cut>& cuts);

}  // namespace tensorprobe::bindings
