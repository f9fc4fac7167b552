#include "tensorprobe/checkpoint/outcome.h"

#include <array>

namespace tensorprobe::checkpoint {

std::string_view relation_name(Relation relation) {
  constexpr std::array<std::string_view, static_cast<size_t>(Relation::kIdentical) + 1> kNames{
      "replicas_differ", "nan_or_inf",  "misplaced",   "changed",  "shape",      "transposed",
      "reshaped",        "golden_only", "target_only", "renamed",  "unreadable", "rounded",
      "padded",          "tied",        "left_out",    "identical"};
  return kNames[static_cast<size_t>(relation)];
}

}  // namespace tensorprobe::checkpoint
