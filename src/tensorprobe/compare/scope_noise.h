#pragma once

#include <unordered_map>

#include "tensorprobe/compare/precision.h"
#include "tensorprobe/noise/expectation.h"

namespace tensorprobe {

// How far a native program's tensor may be from its counterpart. The program says nothing of what
// it computes, so that is read from the other run, to which all ports here belong.
class ScopeNoise {
 public:
  ScopeNoise(const Graph& reference, const Precision& precision);

  struct Forecast {
    Expectation expected;
    bool knows_inputs = false;  // One known operator made it, from tensors that have been measured.
  };

  // `level` is the relative error of the tensors so far, and `rounding` what each layer adds.
  Forecast of_activation(Port tensor, double size, double level, double rounding);

  // For a tensor that has passed.
  void note(Port tensor, const Noise& noise);

 private:
  Port maker_of(Port tensor) const;

  const Graph& graph_;
  const Precision& precision_;
  // A tensor is known by its figures, whichever record shows it and in whichever shape.
  std::unordered_map<uint64_t, Port> makers_;
  std::unordered_map<uint64_t, Noise> measured_;
  std::vector<double> layers_;  // For each node, how many there are up to its end.
  double hidden_rounding_ = 0;  // Of TF32 and autocast, which no dtype shows.
  size_t reached_ = kNone;      // The latest node to have made a tensor that was measured.
};

}  // namespace tensorprobe
