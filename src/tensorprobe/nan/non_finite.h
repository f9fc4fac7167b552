#pragma once

// What the summary of a tensor says about its NaN and Inf.

#include <cstdint>
#include <string>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

struct NonFinite {
  bool has_nan = false;
  bool has_inf = false;
  bool is_only_negative = false;  // All of them are -Inf, as in a mask.
  int64_t nan_count = 0;          // Both counts are 0 in msprobe's dumps.
  int64_t inf_count = 0;
  int64_t size = 0;

  explicit operator bool() const { return has_nan || has_inf; }
  int64_t count() const { return nan_count + inf_count; }

  // "NaN", "-Inf", "Inf" or "NaN and Inf".
  std::string_view word() const;
  // "3 NaN among 96 values".
  std::string text() const;
};

NonFinite non_finite_of(const TensorInfo& tensor);
NonFinite non_finite_of(const Json& argument);

// Whether the tensor's statistics were recorded.
bool has_values(const TensorInfo& tensor);

// Equal for a tensor, its copies and its reshapings. Tensors of one size that are NaN throughout
// share it too, and in msprobe's dumps all of one size that have any NaN.
uint64_t fingerprint(const TensorInfo& tensor);

}  // namespace tensorprobe
