#pragma once

#include "tensorprobe/trend/discovery.h"
#include "tensorprobe/trend/naming.h"

namespace tensorprobe::trend {

// Reads all ranks of a run side by side, a step at a time.
class Run {
 public:
  // Its points are numbered by `catalog`, which several runs may share. That and `problems` must
  // outlive it.
  Run(Catalog& catalog, Problems& problems, Naming naming);

  // Before the first step is read. The ranks of a second path join those of the first.
  void add(const Path& path, const TimeRange& times = {});
  // Whether the path is one rank's, as all so far were, and of a rank that is not among them.
  bool lacks(const Path& path) const;

  // Before the first step is read: names lose what DDP and other wrappers have put into them.
  void drop_wrappers() { drops_wrappers_ = true; }

  const std::string& name() const { return name_; }

  std::vector<int64_t> ranks() const;
  // The rank's latest.
  const Source& source(int64_t rank) const { return *ranks_.at(rank).sources.back(); }
  bool has_anomalies(int64_t rank) const;
  const Reading& reading() const { return reading_; }
  double share_done(int64_t step) const;

  std::optional<int64_t> next_number();
  // Those of the ranks that have the next step, by rank.
  std::vector<Step> take();
  // The next of those that the job stored, up to the step.
  std::vector<Anomaly> anomalies_until(int64_t step);
  // After the last step that is wanted: ranks that lack steps become problems.
  void finish();

 private:
  struct Rank {
    std::vector<std::unique_ptr<Source>> sources;
    size_t current = 0;
    std::optional<Step> ahead;
    int64_t last_number = -1;
    int64_t missed = 0;
    int64_t first_missed = 0;
  };

  void read_ahead(Rank& rank);
  std::string renamed(const std::string& name) const;
  void renumber(Step& step);

  Catalog& catalog_;
  Naming naming_;
  Reading reading_;
  std::string name_;
  bool drops_wrappers_ = false;
  bool is_of_single_ranks_ = true;
  std::map<int64_t, Rank> ranks_;
  std::vector<uint32_t> series_;
  std::vector<uint32_t> forms_;
};

}  // namespace tensorprobe::trend
