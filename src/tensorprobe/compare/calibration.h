#pragma once

#include <string>
#include <unordered_map>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// How far a run that is known to be good is from the golden run, in each of the golden run's
// tensors in one step.
class Calibration {
 public:
  struct Seen {
    double distance;
    double expected;  // By the rules of conditioning.
    bool differs;
    std::string dtype;  // In the good run.
  };

  void note(const StepPair& good, Port port, double distance, double expected);

  // Null if the good run lacks the tensor.
  const Seen* find(const StepPair& pair, Port port) const;

 private:
  std::unordered_map<std::string, Seen> seen_;
};

}  // namespace tensorprobe
