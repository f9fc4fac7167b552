#include "tensorprobe/report/page/statistics.h"

#include <array>
#include <cmath>

namespace tensorprobe::page {
namespace {

constexpr size_t kStatistics = 4;

struct Figures {
  std::array<double, kStatistics> values{};
  uint64_t known = 0;  // A bit for each.
  bool needs_all_digits = false;

  explicit Figures(const TensorInfo* tensor) {
    if (tensor == nullptr) return;
    const std::array statistics{&tensor->max, &tensor->min, &tensor->mean, &tensor->norm};
    for (size_t at = 0; at < kStatistics; ++at) {
      if (!*statistics[at]) continue;
      values[at] = to_double(**statistics[at]);
      known |= uint64_t{1} << at;
      needs_all_digits =
          needs_all_digits || !Packer::can_estimate(values[at]) ||
          (!std::holds_alternative<double>(**statistics[at]) && std::abs(values[at]) >= 1e4);
    }
    needs_all_digits = needs_all_digits || tensor->shape.empty() ||
                       (tensor->shape.size() == 1 && tensor->shape[0] == 1);
  }

  bool has(size_t at) const { return ((known >> at) & 1) != 0; }
};

}  // namespace

void pack_statistics(const TensorInfo* target, const TensorInfo* golden, bool is_exact,
                     Packer& out) {
  const Figures first(target);
  const Figures second(golden);
  is_exact = is_exact || first.needs_all_digits || second.needs_all_digits;
  out.count(first.known << 1 | (is_exact ? 1 : 0));
  out.count(second.known);
  for (size_t at = 0; at < kStatistics; ++at) {
    if (first.has(at)) is_exact ? out.exact(first.values[at]) : out.estimate(first.values[at]);
  }
  for (size_t at = 0; at < kStatistics; ++at) {
    if (!second.has(at)) continue;
    is_exact ? out.exact(second.values[at])
             : out.estimate_near(second.values[at], first.values[at]);
  }
}

}  // namespace tensorprobe::page
