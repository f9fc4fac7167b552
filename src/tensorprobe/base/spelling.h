#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tensorprobe {

// The candidate that `word` is most likely a misspelling of, or nothing if none is close.
std::string_view nearest_word(std::string_view word, std::span<const std::string_view> candidates);

// `; did you mean "x"?`, to end a message with, or nothing.
std::string did_you_mean(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace tensorprobe
