#include "tensorprobe/report/pair_order.h"

#include <algorithm>

namespace tensorprobe {

void PairOrder::expect(const Location& location) {
  expected_.insert({{location.step, location.rank}, {location.dump_file.parent_path(), count_++}});
}

size_t PairOrder::number_of(int64_t step, int64_t rank, const Path& folder) {
  const std::scoped_lock lock(mutex_);
  // Several processes may have one rank, and a dump of kernels has no file to tell its folder by.
  const auto [first, last] = expected_.equal_range({step, rank});
  auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.folder == folder; });
  if (found == last)
    found = std::find_if(first, last, [](const auto& entry) { return !entry.second.is_claimed; });
  if (found == last) found = expected_.insert({{step, rank}, {folder, count_++}});
  found->second = {folder, found->second.number, true};
  return found->second.number;
}

}  // namespace tensorprobe
