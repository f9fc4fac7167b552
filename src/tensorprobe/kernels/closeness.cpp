#include "tensorprobe/kernels/closeness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensorprobe/kernels/decode.h"

namespace tensorprobe {
namespace {

template <typename T>
std::vector<Number> exact_numbers(const std::byte* packed, size_t count) {
  std::vector<T> values(count);
  std::memcpy(values.data(), packed, count * sizeof(T));
  return {values.begin(), values.end()};
}

long double widened(const Number& number) {
  return std::visit([](auto value) { return static_cast<long double>(value); }, number);
}

// Returns whether they are close.
bool add_pair(long double t, long double g, Tolerances tolerances, Closeness& sums) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool is_equal = t == g || (std::isnan(t) && std::isnan(g));
  const bool is_finite = std::isfinite(t) && std::isfinite(g);
  const double error = is_equal ? 0 : is_finite ? static_cast<double>(std::abs(t - g)) : kInfinity;
  const double share =
      is_equal || !is_finite
          ? error
          : static_cast<double>(std::abs(t - g) / std::max(std::abs(t), std::abs(g)));
  sums.max_absolute_error = std::max(sums.max_absolute_error, error);
  sums.max_relative_error = std::max(sums.max_relative_error, share);
  sums.within_one_thousandth += share <= 0.001 ? 1 : 0;
  sums.within_one_hundredth += share <= 0.01 ? 1 : 0;
  return is_equal ||
         (is_finite && error <= tolerances.absolute + tolerances.relative * std::abs(g));
}

}  // namespace

std::vector<Number> next_numbers(TensorReader& reader, int64_t count) {
  if (count == 0) return {};
  const DTypeTraits& type = traits(reader.tensor().dtype);
  const std::byte* packed = reader.next(count);
  const auto size = static_cast<size_t>(type.category == DTypeClass::kComplex ? 2 * count : count);
  if (type.component == DType::kInt64) return exact_numbers<int64_t>(packed, size);
  if (type.component == DType::kUInt64) return exact_numbers<uint64_t>(packed, size);
  std::vector<double> values(size);
  decode(type.component, packed, size, values.data());
  std::vector<Number> numbers(values.begin(), values.end());
  if (type.is_exact()) {
    std::ranges::transform(values, numbers.begin(),
                           [](double value) { return static_cast<int64_t>(value); });
  }
  return numbers;
}

Closeness closeness(TensorReader& target, TensorReader& golden, Tolerances tolerances,
                    size_t most_listed) {
  Closeness sums;
  for (int64_t left = element_count(target.tensor().shape); left > 0;
       left -= TensorReader::kChunk) {
    const std::vector<Number> targets = next_numbers(target, std::min(left, TensorReader::kChunk));
    const std::vector<Number> goldens = next_numbers(golden, std::min(left, TensorReader::kChunk));
    for (size_t at = 0; at < targets.size(); ++at, ++sums.count) {
      if (add_pair(widened(targets[at]), widened(goldens.at(at)), tolerances, sums)) continue;
      ++sums.not_close;
      if (sums.first_not_close.size() < most_listed)
        sums.first_not_close.push_back({sums.count, targets[at], goldens[at]});
    }
  }
  return sums;
}

}  // namespace tensorprobe
