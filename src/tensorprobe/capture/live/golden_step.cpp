#include "tensorprobe/capture/live/golden_step.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// How many extra or missing calls of one operator may come in a row.
constexpr int64_t kReach = 16;

Location locate(const Path& root, int64_t step, int64_t rank) {
  const Path folder = root / fmt::format("step{}", step);
  const Layout layout = find_layout(path_exists(folder) ? folder : root);
  const auto found = std::ranges::find_if(layout.locations, [&](const Location& location) {
    return location.step == step && location.rank == rank;
  });
  if (found == layout.locations.end()) {
    fail("{}: it has no step {} of rank {}", root.string(), step, rank);
  }
  return *found;
}

}  // namespace

GoldenStep::GoldenStep(const Path& root, int64_t step, int64_t rank)
    : trace_(read_trace(locate(root, step, rank))) {
  for (const Record& record : trace_.records) {
    Entry& entry = by_name_[record.name] = {&record, leaves(record)};
    const auto forward = by_name_.find(record.forward);
    if (record.is_gradient && forward != by_name_.end())
      forward->second.gradients.push_back(&entry);
  }
}

bool GoldenStep::has_checksums(SummaryMode mode) const {
  bool has_any = false;
  bool has_xor = false;
  for (const auto& [name, entry] : by_name_) {
    for (const Leaf& leaf : entry.leaves) {
      if (leaf.tensor == nullptr || leaf.tensor->checksum.empty()) continue;
      has_any = true;
      has_xor = has_xor || leaf.tensor->checksum.starts_with("0x");
    }
  }
  return has_any && mode == (has_xor ? SummaryMode::kXor : SummaryMode::kCrc);
}

std::vector<GoldenStep::Entry*> GoldenStep::candidates(const Call& call) {
  const Record& record = call.record;
  const int64_t expected = call.index + shifts_[call.stem];
  std::vector<Entry*> found;
  for (int64_t turn = 0; turn <= 2 * kReach; ++turn) {
    const int64_t counter = expected + (turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2);
    if (counter < 0) continue;
    const auto entry =
        by_name_.find(record_name(record.kind, call.stem, counter, record.is_gradient));
    if (entry == by_name_.end()) continue;
    entry->second.counter = counter;
    found.push_back(&entry->second);
  }
  return found;
}

void GoldenStep::pair(const Call& call, Entry& entry) {
  entry.is_paired = true;
  const Record& record = call.record;
  if (record.is_gradient || record.kind == RecordKind::kParameterGradients) return;
  shifts_[call.stem] = entry.counter - call.index;
}

}  // namespace tensorprobe
