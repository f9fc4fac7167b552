#pragma once

#include <fnmatch.h>

#include <string>

namespace tensorprobe {

// Whether a name contains the text, or fits it as a pattern with * and ?.
inline bool passes_filter(const std::string& name, const std::string& text) {
  return name.find(text) != std::string::npos || fnmatch(text.c_str(), name.c_str(), 0) == 0;
}

}  // namespace tensorprobe
