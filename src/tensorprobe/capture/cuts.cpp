#include "tensorprobe/capture/cuts.h"

#include <algorithm>

namespace tensorprobe {

void add_cuts(std::span<const Slice> slices, Shape& shape, std::vector<Cut>& cuts) {
  for (const Slice& slice : slices) {
    const int64_t dim = slice.dim < 0 ? slice.dim + std::ssize(shape) : slice.dim;
    if (dim < 0 || dim >= std::ssize(shape)) continue;
    const auto axis = static_cast<size_t>(dim);
    const int64_t extent = shape[axis];
    if (slice.size.value_or(extent) != extent) continue;
    const auto within = [&](int64_t bound) {
      return std::clamp<int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
    };
    const int64_t start = within(slice.begin.value_or(0));
    shape[axis] = std::max<int64_t>(within(slice.end.value_or(extent)) - start, 0);
    if (shape[axis] < extent) cuts.push_back({axis, start, shape[axis]});
  }
}

std::optional<Slice> rows_of_request(const ScheduledTokens& scheduled, std::string_view request) {
  std::optional<Slice> rows;
  int64_t total = 0;
  for (const auto& [id, count] : scheduled) {
    if (id == request && count > 0) rows = {0, total, total + count};
    total += count;
  }
  if (rows) rows->size = total;
  return rows;
}

}  // namespace tensorprobe
