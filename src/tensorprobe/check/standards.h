#pragma once

// msprobe's precision standards, which judge one device's figures by themselves or by another's.

#include <map>

#include "tensorprobe/check/outcome.h"
#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

// By the keys of metrics.h. A figure that a table lacks is absent.
using Figures = std::map<std::string_view, double>;

enum class Standard : uint8_t { kAbsolute, kBinary, kUlp, kThousandth, kBenchmark };
std::string_view standard_label(Standard standard);

// Version 26 has no lists of operators, and stricter ratios for some.
enum class Edition : uint8_t { k8, k26 };

struct StandardCheck {
  std::string_view key;  // A figure's, or "ulp_ratio".
  double value;
  std::optional<bool> passes;  // Absent for one that is only shown.
};

struct StandardVerdict {
  Standard standard = Standard::kBenchmark;
  CheckResult result = CheckResult::kPassed;
  std::string message;
  std::vector<StandardCheck> checks;
};

// `name` is an operator's bare name.
StandardVerdict judge_by_standard(std::string_view name, DType dtype, const Figures& target,
                                  const Figures& golden, Edition edition);

}  // namespace tensorprobe
