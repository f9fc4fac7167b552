#pragma once

// The stored form of one rank of a snapshot.

#include "tensorprobe/setup/snapshot.h"

namespace tensorprobe::setup {

Json encode_process(const Process& process);

// Throws if an item is of the wrong form. Members that it does not know are passed over.
Process decode_process(const Json& stored);

}  // namespace tensorprobe::setup
