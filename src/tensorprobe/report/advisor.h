#pragma once

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// msprobe's advisor file for one rank's step: a row of its table, and what to make of it.
class Advisor {
 public:
  explicit Advisor(const StepPair& pair);

  std::string text(const Comparison& comparison) const;

 private:
  struct Row {
    int64_t line;  // From 0, without the header.
    std::string name;
    std::string record;
  };

  int64_t step_;
  int64_t rank_;
  std::vector<Row> causes_;
  std::optional<Row> first_differing_;
};

}  // namespace tensorprobe
