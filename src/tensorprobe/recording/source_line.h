#pragma once

#include <cstdint>
#include <string>

#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

struct SourceLine {
  std::string file;  // Empty where unknown.
  int64_t line = 0;
  std::string function;
  std::string code;
};

// A frame as stack.json holds it.
std::string frame_text(const SourceLine& source);

// The reverse. Text of another form gives an unknown line.
SourceLine parse_frame(std::string_view frame);

// Whether a frame is in the framework's own code.
bool is_framework(std::string_view frame);

// "model.py:41", or nothing where unknown.
std::string short_location(const SourceLine& source);

// The innermost frame that is not the framework's own: the line that the user would change.
SourceLine source_line(const Frames& frames);

}  // namespace tensorprobe
