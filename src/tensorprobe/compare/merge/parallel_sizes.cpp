#include "tensorprobe/compare/merge/parallel_sizes.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

constexpr std::array<std::string_view, 5> kAxes{"tp", "cp", "ep", "dp", "pp"};

// Those that the order leaves out come last.
std::vector<std::string_view> axes_of(const std::string& order) {
  std::vector<std::string_view> axes;
  for (size_t begin = 0; begin <= order.size();) {
    const size_t end = std::min(order.find('-', begin), order.size());
    const std::string_view axis = std::string_view(order).substr(begin, end - begin);
    if (std::ranges::count(kAxes, axis) == 0 || std::ranges::count(axes, axis) > 0)
      fail("--order {}: expected tp, cp, ep, dp and pp, each at most once, as in tp-dp-pp", order);
    axes.push_back(axis);
    begin = end + 1;
  }
  for (const std::string_view axis : kAxes) {
    if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

void ParallelSizes::check() const {
  axes_of(order);
  const int64_t peers = std::max<int64_t>(tensor, 1);
  const int64_t stages = std::max<int64_t>(pipeline, 1);
  if (ranks % peers != 0 || ranks / peers % stages != 0)
    fail("--rank_size {} is not a multiple of --tp {} times --pp {}", ranks, peers, stages);
  if (virtual_stages > 1 && pipeline == 1) fail("--vpp {} needs a --pp above 1", virtual_stages);
}

int64_t ParallelSizes::coordinate(std::string_view axis, int64_t rank, int64_t count) const {
  const int64_t peers = std::max<int64_t>(tensor, 1);
  const int64_t stages = std::max<int64_t>(pipeline, 1);
  for (const std::string_view name : axes_of(order)) {
    const int64_t size = name == "tp"   ? peers
                         : name == "pp" ? stages
                         : name == "dp" ? count / peers / stages
                                        : 1;
    if (name == axis) return rank % size;
    rank /= size;
  }
  return 0;
}

}  // namespace tensorprobe
