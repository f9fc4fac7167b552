#pragma once

// The gradient probe's comparison: the share of a gradient's signs that two runs have in common.

#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

class SignComparison {
 public:
  // They must outlive it.
  SignComparison(Catalog& catalog, Problems& problems) : catalog_(catalog), problems_(problems) {}

  // `target` and `golden` hold the step<N> folders. Adds a point for each parameter to the step.
  void add(const Path& target, const Path& golden, Step& step);

  // Where a rank's similarity first begins low or drops. It has no rule.
  const std::optional<Anomaly>& suspect() const { return suspect_; }

  // Writes rank<R>/similarities.csv, and returns those paths.
  std::vector<Path> write(const Path& folder) const;

 private:
  struct Table {
    std::vector<int64_t> steps;
    std::vector<double> summary;
    Numbered<std::string> names;
    std::vector<std::vector<double>> rows;  // NaN where a step lacks the parameter.
  };

  void judge(const Table& table, const Step& step, const Point& worst);

  Catalog& catalog_;
  Problems& problems_;
  std::map<int64_t, Table> tables_;
  std::optional<Anomaly> suspect_;
};

}  // namespace tensorprobe::trend
