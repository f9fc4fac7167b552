#pragma once

#include "tensorprobe/checkpoint/comparison.h"

namespace tensorprobe::checkpoint {

std::string terminal_answer(const Result& result);

// The result's own notes, and a sentence on each kind of difference that is not a finding.
std::vector<std::string> notes_of(const Result& result);

// As Python would slice it: "[128:256, :]".
std::string region_text(const Box& region, const Shape& shape);

}  // namespace tensorprobe::checkpoint
