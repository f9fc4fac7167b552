#pragma once

// What an answer tells the user to do next.

#include <span>
#include <string>

#include "tensorprobe/base/json.h"
#include "tensorprobe/compare/finding.h"

namespace tensorprobe {

struct NextStep {
  std::string purpose;
  std::string command;  // For a POSIX shell. COMMAND stands for the user's own.
  Json config;          // The same as a config.json, where there is one.
};

// The options of `tensorprobe run` that save these records' tensors at a finding's step and rank.
std::string options_to_save(const Finding& finding, std::span<const std::string> records);

}  // namespace tensorprobe
