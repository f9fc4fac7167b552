#include "tensorprobe/kernels/instruction_sets.h"

#include <hwy/targets.h>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

const std::vector<int64_t>& targets() {
  static const std::vector<int64_t> found = hwy::SupportedAndGeneratedTargets();
  return found;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_instruction_set(std::string_view name) {
  if (name.empty()) return hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : targets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  fail("the instruction set {} is not available", name);
}

}  // namespace tensorprobe
