#include "tensorprobe/capture/shards/rank_split.h"

#include <fmt/core.h>

#include "tensorprobe/base/warning.h"

namespace tensorprobe {

void RankSplit::begin_step(const Config& config, int64_t rank, std::optional<int64_t> world_size) {
  hints_.reset();
  matched_.clear();
  const bool is_alone = world_size ? *world_size == 1 : rank == 0;
  if (!config.parallel || config.parallel->tp == 1 || is_alone || !config.carries_shards()) return;
  if (!world_size) {
    return say(R"("parallel" is ignored: the number of ranks is unknown. Set WORLD_SIZE.)");
  }
  const std::optional<Share> share = config.parallel->share_of(rank, *world_size);
  if (!share) {
    return say(fmt::format(R"("parallel" is ignored: a job of {} ranks cannot have its sizes)",
                           *world_size));
  }
  hints_ = config.parallel;
  share_ = *share;
}

Json RankSplit::description() const {
  return Json::Object{{"tp", hints_->tp}, {"order", hints_->order}};
}

std::shared_ptr<const ModuleHint> RankSplit::hint_for(const std::string& path,
                                                      std::string_view class_name) {
  if (!hints_) return nullptr;
  const ModuleHint* first = nullptr;
  for (const ModuleHint& hint : hints_->modules) {
    if (!hint.is_for(path, class_name)) continue;
    matched_.insert(&hint);
    if (first == nullptr) first = &hint;
  }
  return first == nullptr ? nullptr : std::shared_ptr<const ModuleHint>(hints_, first);
}

void RankSplit::note_misfit(const std::string& what, const Shape& shape, AxisSplit split) {
  constexpr size_t kMostMessages = 8;
  if (said_.size() >= kMostMessages) return;
  say(fmt::format(R"("parallel" does not fit {}: its shape {} has no axis {}{})", what,
                  shape_text(shape), split.axis,
                  split.parts > 1 ? fmt::format(" of {} equal parts", split.parts) : ""));
}

std::vector<std::string> RankSplit::unmatched() const {
  std::vector<std::string> sentences;
  if (!hints_) return sentences;
  for (const ModuleHint& hint : hints_->modules) {
    if (matched_.contains(&hint)) continue;
    sentences.push_back(fmt::format(
        R"("{}" in "parallel" matches the path or class of no module on this rank)", hint.pattern));
  }
  return sentences;
}

void RankSplit::say(const std::string& message) {
  if (said_.insert(message).second) warn(message);
}

}  // namespace tensorprobe
