#pragma once

#include <span>

#include "tensorprobe/trend/gaps.h"

namespace tensorprobe::trend {

struct RankGaps {
  const Step* target;
  int64_t pipeline_stage;
  Gaps gaps;
};

// Finds the step and the series at which two runs part. Training makes noise grow, so a difference
// counts only if it ends a time of equality, jumps far above those before it, or has become large.
class PartingSearch {
 public:
  // The catalog must outlive it. With a tolerance, a difference counts when it exceeds that.
  PartingSearch(const Catalog& catalog, std::optional<double> tolerance)
      : catalog_(catalog), tolerance_(tolerance) {}

  // One step of all ranks.
  void add(std::span<const RankGaps> ranks);

  // It has no rule.
  const std::optional<Anomaly>& parting() const { return parting_; }
  // For runs that have not parted: how close they are.
  std::string agreement() const;

 private:
  double noise();
  // The first point, in the job's order, whose gap exceeds the limit.
  Anomaly first_beyond(double limit, std::span<const RankGaps> ranks) const;

  const Catalog& catalog_;
  std::optional<double> tolerance_;
  size_t known_forms_ = 0;
  double rounding_unit_ = 0;
  int64_t steps_ = 0;
  int64_t equal_steps_ = 0;  // At the start.
  double largest_ = 0;
  std::optional<Anomaly> first_difference_;
  std::optional<Anomaly> parting_;
};

}  // namespace tensorprobe::trend
