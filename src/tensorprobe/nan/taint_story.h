#pragma once

#include "tensorprobe/nan/taint.h"

namespace tensorprobe {

// Fills in what is said of a taint if it is born at `port`, and moves its site to where the user
// should look: the owner of a weight, or the module whose own code ran before the record.
void tell_story(const Graph& graph, Port port, Taint& taint);

}  // namespace tensorprobe
