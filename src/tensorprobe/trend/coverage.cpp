#include "tensorprobe/trend/coverage.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"

namespace tensorprobe::trend {

using monitor::Kind;

void Coverage::add(const monitor::Point& point, const monitor::Catalog& catalog) {
  const Kind kind = catalog.series[point.series].kind;
  has_parameters_ |= kind == Kind::kParameter || kind == Kind::kUpdated;
  if (kind == Kind::kReduced) has_come_[point.series] |= !point.figures.empty();
}

std::vector<std::string> Coverage::notes(const monitor::Catalog& catalog) const {
  std::vector<std::string> notes;
  if (!has_parameters_)
    notes.emplace_back("It has no parameters' series, so one that stalls or drifts may go unseen.");
  const auto is_missing = [](const auto& gradient) { return !gradient.second; };
  if (const auto first = std::ranges::find_if(has_come_, is_missing); first != has_come_.end()) {
    notes.push_back(
        fmt::format("{} never got a gradient, first {}: unused, or cut off by detach()?",
                    counted(std::ranges::count_if(has_come_, is_missing), "trainable parameter"),
                    catalog.series[first->first].name));
  }
  return notes;
}

}  // namespace tensorprobe::trend
