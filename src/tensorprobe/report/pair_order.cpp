#include "tensorprobe/report/pair_order.h"

#include <algorithm>

namespace tensorprobe {

void PairOrder::expect(const Location& location) {
  expected_.insert({{location.step, location.rank}, {location.dump_file.parent_path(), count_++}});
}

size_t PairOrder::claim(int64_t step, int64_t rank, const Path& folder) {
  const std::scoped_lock lock(mutex_);
  const auto [first, last] = expected_.equal_range({step, rank});
  if (first == last) return count_++;
  // Several processes may have one rank.
  const auto own =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.folder == folder; });
  return expected_.extract(own != last ? own : first).mapped().number;
}

}  // namespace tensorprobe
