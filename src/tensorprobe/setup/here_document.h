#pragma once

// Scripts often write a config, such as DeepSpeed's, just before they start the program.

#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {

// The settings in expanded text that is written to `file`, if it is JSON or YAML.
Entries document_settings(std::string_view text, std::string_view file, const std::string& source);

}  // namespace tensorprobe::setup
