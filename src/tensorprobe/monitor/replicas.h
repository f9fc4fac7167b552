#pragma once

#include "tensorprobe/monitor/letters.h"

namespace tensorprobe::monitor {

// Finds replicas that have drifted apart. Where no wrapper or group says which ranks hold replicas
// of a parameter, they are those on which it has changed alike for some steps.
class Replicas {
 public:
  // A tensor is reported once for each rank, for as long as it stays apart. `letters` is by rank.
  std::vector<Anomaly> judge(int64_t step, const std::map<int64_t, Letter>& letters,
                             double threshold);

 private:
  using Holders = std::map<int64_t, const Holding*>;
  struct Tensor {
    std::set<Ranks> alike;
    int steps_alike = 0;
    std::set<int64_t> reported;
  };

  static void learn(Tensor& tensor, const Holders& holders);

  std::map<Series, Tensor> tensors_;
};

}  // namespace tensorprobe::monitor
