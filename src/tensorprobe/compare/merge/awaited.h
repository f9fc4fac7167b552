#pragma once

#include "tensorprobe/recording/trace.h"

namespace tensorprobe::merge {

// DTensor waits for a collective inside the call that first needs its result, so that call's input
// is on record without values. This gives it those of the collective, which has ended just before.
Trace with_awaited_inputs(Trace trace);

}  // namespace tensorprobe::merge
