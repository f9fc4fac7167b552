#pragma once

// A step of a rank, packed with all that it refers to, so that it can be kept for a rerun and sent
// to the worker that writes the page.

#include <string>
#include <vector>

#include "tensorprobe/cluster/wire.h"
#include "tensorprobe/report/page/part.h"

namespace tensorprobe::page {

auto wire_fields(Wired<Part> auto& part) {
  return std::tie(part.step, part.rank, part.folder, part.has_guessed_flow, part.target_rows,
                  part.golden_only, part.blamed, part.counts, part.nan, part.largest, part.median,
                  part.gradient_norm, part.tree, part.communications, part.series);
}

struct Parcel {
  Part part;             // All that the map of the job needs.
  std::string contents;  // Its pieces and stacks.
};

Parcel pack_parcel(const StepPair& pair, bool has_others);

// Returns the part as the page has it. With no contents, the page will lack its records.
Part unpack_parcel(Parcel parcel, StackIndex& stacks, Spool& spool);

}  // namespace tensorprobe::page
