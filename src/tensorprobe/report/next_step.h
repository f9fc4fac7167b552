#pragma once

// What an answer tells the user to do next.

#include <string>

#include "tensorprobe/base/json.h"

namespace tensorprobe {

struct NextStep {
  std::string purpose;
  std::string command;  // For a POSIX shell. COMMAND stands for the user's own.
  Json config;          // The same as a config.json, where there is one.
};

}  // namespace tensorprobe
