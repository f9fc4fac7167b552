#pragma once

// What goes between the workers of a search, as deflated JSON.

#include "tensorprobe/nan/extract.h"
#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

std::string packed(const Carryover& carryover);
std::string packed(const Extract& extract);
std::string packed(const NanSearch& search);

Carryover unpacked_carryover(std::string_view bytes);
Extract unpacked_extract(std::string_view bytes);
NanSearch unpacked_search(std::string_view bytes);

}  // namespace tensorprobe
