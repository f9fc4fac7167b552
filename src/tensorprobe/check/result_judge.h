#pragma once

// Holds one result of a kernel against the float64 result, and against what rounding explains.

#include "tensorprobe/check/outcome.h"
#include "tensorprobe/check/rounding_noise.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

class ResultJudge {
 public:
  // A failure stands only after so many noisy runs. With fewer, their spread is too uncertain.
  static constexpr int kMostSamples = 16;

  // The views are copied. `index` is the result's place among those of its call.
  ResultJudge(int64_t index, const View& result, const View& reference, NoiseProfile profile);

  // The same result, of a noisy run. Its departures count `scale` times.
  void add_sample(const View& sample, double scale = 1);
  // Whether more samples could make it pass.
  bool wants_samples() const;

  OutputOutcome outcome() const;
  // For each element, the largest error that passes, and the typical error of a sound kernel.
  std::vector<double> limits() const;
  std::vector<double> deviations() const;
  // The most that the root mean square of the errors over those deviations may be.
  double spread_limit() const;

 private:
  struct Tally {
    int64_t wrong = 0;
    int64_t wrong_non_finite = 0;
    size_t worst = 0;
    double worst_excess = 0;
    double count = 0;  // Without the zeros that are right.
    double spread = 0;
    double error = 0;
    double allowed = 0;
  };

  void update();
  double least_noise() const;
  double noise_at(size_t at) const;
  double limit_at(size_t at, double noise) const;
  double deviation_at(size_t at, double noise) const;
  bool explains_non_finite(size_t at) const;
  void tally_floats();
  void tally_integers();
  bool passes() const;
  std::string failure_message() const;

  int64_t index_;
  DType dtype_;
  Shape shape_;
  FloatFormat format_;
  NoiseProfile profile_;
  std::string mismatch_;  // Of the shapes or the kinds of dtype.
  std::vector<double> result_;
  std::vector<double> reference_;
  std::vector<bool> differs_;    // For 64-bit integers, which doubles cannot tell apart.
  std::vector<double> squares_;  // Of the samples' departures from the reference.
  int samples_ = 0;
  double floor_ = 0;
  Tally tally_;
};

}  // namespace tensorprobe
