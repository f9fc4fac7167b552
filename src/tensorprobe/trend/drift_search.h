#pragma once

#include <span>

#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

// Finds weights and reduced gradients whose figures were equal on some ranks, and then part. The
// series do not say which ranks are replicas, and shards can begin equal too, as all zeros or all
// ones. So ranks count as replicas only once they have agreed on more than that.
class DriftSearch {
 public:
  // The catalog must outlive it.
  explicit DriftSearch(const Catalog& catalog) : catalog_(catalog) {}

  // One step of all ranks. The anomalies have no pipeline stage.
  std::vector<Anomaly> judge(std::span<const Step> steps);

 private:
  struct Member {
    const Step* step;
    const Point* point;
  };
  using Party = std::vector<Member>;

  // Ranks that have agreed so far.
  struct Group {
    std::vector<int64_t> ranks;  // Rising.
    Figures figures;
    int changes = 0;
    bool are_replicas = false;
  };

  static std::vector<Party> parties_of(const Party& members);
  Group group_of(const Party& party, const Group* before) const;
  void follow(const Party& members, std::vector<Anomaly>& found);
  Anomaly blame(std::vector<Party> parties, const Group& before);

  const Catalog& catalog_;
  std::vector<std::optional<std::vector<Group>>> groups_;  // Of each series that has been seen.
  std::set<int64_t> blamed_;
};

}  // namespace tensorprobe::trend
