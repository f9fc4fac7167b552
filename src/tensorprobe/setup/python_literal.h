#pragma once

#include "tensorprobe/base/json.h"

namespace tensorprobe::setup {

// The value that `text` begins with, as Python's pprint or JSON writes it. Each scalar is a string,
// and so is anything that is no literal, such as <Color.RED: 1>. Errors quote nothing of the text.
Json parse_python_literal(std::string_view text);

}  // namespace tensorprobe::setup
