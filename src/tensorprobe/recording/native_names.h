#pragma once

// The words in the recordings of programs that have no framework.

#include <string_view>

namespace tensorprobe {

inline constexpr std::string_view kNativeFramework = "native";
inline constexpr std::string_view kScopeClass = "Scope";    // Module.<path>.Scope.forward.<n>
inline constexpr std::string_view kSavedPrefix = "Saved.";  // Saved.<name>.<n>.forward

}  // namespace tensorprobe
