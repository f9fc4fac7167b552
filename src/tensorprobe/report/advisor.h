#pragma once

#include <tuple>

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// msprobe's advisor file for one rank's step: a row of its table, and what to make of it.
class Advisor {
 public:
  struct Row {
    int64_t line;  // From 0, without the header.
    std::string name;
    std::string record;
  };

  Advisor() = default;
  explicit Advisor(const StepPair& pair);

  std::string text(const Comparison& comparison) const;

  // All that it holds, to be stored or sent.
  static auto fields(auto& self) {
    return std::tie(self.step_, self.rank_, self.causes_, self.first_differing_);
  }

 private:
  int64_t step_ = 0;
  int64_t rank_ = 0;
  std::vector<Row> causes_;
  std::optional<Row> first_differing_;
};

}  // namespace tensorprobe
