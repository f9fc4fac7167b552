#pragma once

#include <set>

#include "tensorprobe/capture/shards/hints.h"

namespace tensorprobe {

// The setting "parallel" as it applies to this process. It tells the user, once, what does not fit.
class RankSplit {
 public:
  // In a single process, nothing is split whatever the setting says.
  void begin_step(const Config& config, int64_t rank, std::optional<int64_t> world_size);

  bool is_on() const { return hints_ != nullptr; }
  Share share() const { return share_; }
  // What the dump says of it.
  Json description() const;

  // Null for a module that no pattern matches.
  std::shared_ptr<const ModuleHint> hint_for(const std::string& path, std::string_view class_name);
  void note_misfit(const std::string& what, const Shape& shape, AxisSplit split);
  // A sentence for each pattern that no module of this step has matched.
  std::vector<std::string> unmatched() const;

 private:
  void say(const std::string& message);

  std::shared_ptr<const ShardHints> hints_;
  Share share_;
  std::set<const ModuleHint*> matched_;
  std::set<std::string> said_;
};

}  // namespace tensorprobe
