#pragma once

// The conditions of a shell script, where they can be decided without running it.

#include <cstdint>
#include <span>
#include <string>

namespace tensorprobe::setup {

// Ordered, so that min is "and" and max is "or".
enum class Truth : uint8_t { kNo, kMaybe, kYes };

constexpr Truth negated(Truth truth) { return static_cast<Truth>(2 - static_cast<int>(truth)); }

// Of the expanded words between the brackets of [ ] or [[ ]].
Truth shell_test(std::span<const std::string> words);

// Of a branch of `case`.
Truth matches_pattern(const std::string& text, const std::string& pattern);

}  // namespace tensorprobe::setup
