#pragma once

// A MindSpore job against a PyTorch one. Much differs then that tells nothing.

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

bool is_port(const Snapshot& target, const Snapshot& golden);

// Leaves in each what the other framework has too, under PyTorch's names.
void make_comparable(Snapshot& target, Snapshot& golden);

// If one is msprobe's and the other ours of MindSpore, gives ours the form of theirs.
void fit_mindspore_to_msprobe(Snapshot& target, Snapshot& golden);

// Judges a row of the two again.
void judge_as_port(Row& row);

}  // namespace tensorprobe::setup
