#pragma once

// Which of one side's settings is which of the other's.

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

// Joins the different values of a name that is given more than once.
inline constexpr std::string_view kThen = " | then ";

// In lower case, with underscores.
std::string normal_name(std::string_view name);

// Rows that are yet to be judged. Each name is in one of them.
Rows pair_settings(Item item, const Entries& target, const Entries& golden);

}  // namespace tensorprobe::setup
