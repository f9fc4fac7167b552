#pragma once

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

// Pairs the entries of an item that holds text, and judges each pair.
Rows compare_settings(Item item, const Entries& target, const Entries& golden);

// Sets the outcome, the effect and the reason of a row whose sides are set.
void judge_setting(Row& row);

}  // namespace tensorprobe::setup
