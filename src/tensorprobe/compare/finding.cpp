#include "tensorprobe/compare/finding.h"

#include <array>

namespace tensorprobe {

std::string_view kind_name(FindingKind kind) {
  constexpr std::array<std::string_view, 13> kNames{
      "operator",   "argument",         "different_calls", "weights", "input",
      "unrecorded", "nan_or_inf",       "shape",           "random",  "dtype",
      "collective", "missing_gradient", "optimizer"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace tensorprobe
