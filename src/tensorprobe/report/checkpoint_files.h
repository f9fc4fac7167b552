#pragma once

// The contents of the files that compare-checkpoints writes.

#include "tensorprobe/base/json.h"
#include "tensorprobe/checkpoint/comparison.h"

namespace tensorprobe::checkpoint {

Json summary_of(const Result& result, const std::string& next_command);

// CSV, with a row for each outcome.
std::string table_of(const Result& result);

// What msprobe's config_check writes: l2, cos, numel and shape, for the names that both sides have.
Json similarities_of(const Result& result);

// A mapping under which the renamed and transposed weights would pair. Empty if there are none.
std::string mapping_for(const Result& result);

}  // namespace tensorprobe::checkpoint
