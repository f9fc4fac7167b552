#pragma once

#include "tensorprobe/monitor/series.h"

namespace tensorprobe::trend {

// What a run's series leave open, though no rule has found anything.
class Coverage {
 public:
  void add(const monitor::Point& point, const monitor::Catalog& catalog);
  std::vector<std::string> notes(const monitor::Catalog& catalog) const;

 private:
  bool has_parameters_ = false;
  std::map<uint32_t, bool> has_come_;  // For each gradient.
};

}  // namespace tensorprobe::trend
