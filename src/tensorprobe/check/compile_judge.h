#pragma once

// Holds one result of compiled code against eager's, and against what rounding explains.

#include <optional>

#include "tensorprobe/check/compile_result.h"
#include "tensorprobe/check/module_noise.h"
#include "tensorprobe/check/result_judge.h"

namespace tensorprobe {

class CompileJudge {
 public:
  // A side may lack the result. A relative error up to `threshold` passes, whatever the noise.
  CompileJudge(const std::optional<View>& compiled, const std::optional<View>& eager,
               const ModuleNoise& noise, double threshold);

  // The same result, of a noisy eager run.
  void add_sample(const View& sample);
  // Whether samples could make it pass.
  bool wants_samples() const;

  // It does not say which tensor it is about.
  CompileRow row() const;

 private:
  CompileRow row_;
  std::optional<ResultJudge> judge_;  // Only where the values differ.
  double scale_;
  double threshold_;
};

}  // namespace tensorprobe
