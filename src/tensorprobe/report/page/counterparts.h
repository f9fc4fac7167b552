#pragma once

#include <span>

#include "tensorprobe/report/page/marks.h"
#include "tensorprobe/report/page/packer.h"

namespace tensorprobe::page {

// A rank's communications, under keys that the others who take part have too. Returns false, and
// packs nothing, if it has none. web/data/counterparts.js reads it.
bool pack_communications(const Graph& graph, int64_t rank, std::span<const Mark> marks,
                         Packer& out);

}  // namespace tensorprobe::page
