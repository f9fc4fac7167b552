#pragma once

#include <set>
#include <span>

#include "tensorprobe/capture/call.h"
#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// Decides which records of a step are kept: by level, scope, list, data_mode and risk_level.
class Selection {
 public:
  explicit Selection(const Config& config) : config_(config) {}

  // Sets the flags of a call that has its name and its parent.
  void enter(Call& call);
  void leave(const Call& call);

  // A sentence for each name in the config that has matched nothing. `stems` are those of the
  // records that there were.
  std::vector<std::string> unmatched(std::span<const std::string_view> stems) const;

 private:
  enum class Scope : uint8_t { kAhead, kOpen, kPast };

  bool is_at_level(const Call& call) const;
  bool is_in_direction(const Record& record) const;
  bool matches(const std::vector<std::string>& patterns, const std::string& name, bool counts);

  const Config& config_;
  Scope scope_ = Scope::kAhead;
  std::set<std::string> matched_;
};

}  // namespace tensorprobe
