#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// docs/anomalies.md has each rule. The last two are msprobe's.
enum class Rule : uint8_t { kNonFinite, kSpike, kVanishing, kStalled, kDrift, kTurbulence, kLimit };
// As a config names them, and as findings do.
inline constexpr auto kRuleNames = std::to_array<std::string_view>(
    {"NonFinite", "Spike", "Vanishing", "Stalled", "Drift", "AnomalyTurbulence", "AnomalyNan"});
inline constexpr auto kRuleKinds = std::to_array<std::string_view>(
    {"nan_or_inf", "spike", "vanishing", "stalled", "drift", "turbulence", "limit"});

inline std::string_view kind_of(Rule rule) { return kRuleKinds[static_cast<size_t>(rule)]; }

struct RuleSettings {
  bool is_on = true;
  double threshold = 0;
  int64_t patience = 20;  // In monitored steps.
};

class Rules {
 public:
  RuleSettings& operator[](Rule rule) { return settings_[static_cast<size_t>(rule)]; }
  const RuleSettings& operator[](Rule rule) const { return settings_[static_cast<size_t>(rule)]; }

  std::vector<Figure> limited{Figure::kNorm,
                              Figure::kMean};  // Those that msprobe's two rules look at.

 private:
  std::array<RuleSettings, kRuleNames.size()> settings_{
      {{.patience = 30}, {.threshold = 5}, {.threshold = 1e-4}, {}, {}, {false, 1}, {false, 0}}};
};

struct Anomaly {
  Rule rule = Rule::kNonFinite;
  Series series;
  int64_t step = 0;  // At which it began.
  int64_t rank = 0;
  int64_t pipeline_stage = 0;
  int32_t micro_step = kWholeStep;
  int64_t position = 0;  // Of its point in the step.
  std::string message;
};

// Whether the job came to `a` first. Forward passes go up the pipeline, and all else comes down.
bool precedes(const Anomaly& a, const Anomaly& b);

// msprobe's name for a series on a rank: "0:fc1.output:0/rank0/actv".
std::string tag_of(const Series& series, int32_t micro_step, int64_t rank);

// An anomaly, and those that came with it or soon after.
struct Episode {
  Anomaly first;
  int64_t last_step = 0;
  int64_t followers = 0;
  std::set<int64_t> ranks;
  std::vector<std::string> others;  // The names of the first few followers.
};

class Episodes {
 public:
  // Anomalies that lie further apart than so many steps have nothing to do with each other.
  explicit Episodes(int64_t stride) : gap_(10 * stride) {}

  // They must come in order, as far as that is known. True if it begins an episode.
  bool add(const Anomaly& anomaly);
  const std::vector<Episode>& all() const { return episodes_; }

 private:
  bool follows(const Anomaly& anomaly, const Episode& episode) const;

  int64_t gap_;
  std::vector<Episode> episodes_;
};

}  // namespace tensorprobe::monitor
