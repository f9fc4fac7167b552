#include "tensorprobe/nan/non_finite.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

NonFinite of_range(double low, double high) {
  NonFinite found;
  found.has_nan = std::isnan(low) || std::isnan(high);
  found.has_inf = std::isinf(low) || std::isinf(high);
  found.is_only_negative = !found.has_nan && found.has_inf && !(std::isinf(high) && high > 0);
  return found;
}

}  // namespace

std::string_view NonFinite::word() const {
  if (has_nan) return has_inf ? "NaN and Inf" : "NaN";
  return is_only_negative ? "-Inf" : "Inf";
}

std::string NonFinite::text() const {
  if (size == 1 || count() == 0) return std::string(word());
  const std::string amount = nan_count > 0 && inf_count > 0
                                 ? fmt::format("{} NaN and {} Inf", nan_count, inf_count)
                                 : fmt::format("{} {}", count(), word());
  return fmt::format("{} among {}", amount, counted(size, "value"));
}

NonFinite non_finite_of(const TensorInfo& tensor) {
  const int64_t size = element_count(tensor.shape);
  if (size == 0 || !has_values(tensor)) return {};
  NonFinite found = of_range(to_double(*tensor.min), to_double(*tensor.max));
  found.has_inf = found.has_inf || tensor.inf_count > 0;
  found.nan_count = tensor.nan_count;
  found.inf_count = tensor.inf_count;
  found.size = size;
  return found;
}

NonFinite non_finite_of(const Json& argument) {
  const Number* number = argument["value"].number();
  return number != nullptr ? of_range(to_double(*number), to_double(*number)) : NonFinite{};
}

bool has_values(const TensorInfo& tensor) { return tensor.min && tensor.max; }

uint64_t fingerprint(const TensorInfo& tensor) {
  const NonFinite values = non_finite_of(tensor);
  uint64_t hash = mixed(values.has_nan ? 1 : 0, static_cast<uint64_t>(values.size));
  hash = mixed(hash, values.is_only_negative ? 1 : 0);
  for (const double bucket : tensor.positions) {
    hash = mixed(hash, std::bit_cast<uint64_t>(bucket + 0.0));
  }
  return hash;
}

}  // namespace tensorprobe
