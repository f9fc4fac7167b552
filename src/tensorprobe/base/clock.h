#pragma once

// The times that msprobe puts into the names of its results.

#include <string>

namespace tensorprobe {

std::string time_for_names();  // YYYYmmddHHMMSS, in local time.
std::string nanoseconds_for_names();

}  // namespace tensorprobe
