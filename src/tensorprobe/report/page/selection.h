#pragma once

// Chooses the pieces that a page has room for.

#include <span>
#include <string>

#include "tensorprobe/report/page/part.h"

namespace tensorprobe::page {

// A row that the answer names.
struct Focus {
  size_t part = kNone;
  size_t row = kNone;
};

struct Selection {
  std::vector<bool> pieces;
  std::string left_out;  // Sentences. Empty if the page has everything.
};

std::vector<size_t> parts_by_nearness(std::span<const Part> parts, size_t focus);

// What is around the foci comes first, in their order. The first's step and block are taken even if
// there is no room for them.
Selection select_pieces(std::span<const Part> parts, std::span<const Focus> foci,
                        const Spool& spool, uint64_t room);

}  // namespace tensorprobe::page
