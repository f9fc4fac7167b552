#pragma once

#include <array>
#include <memory>
#include <string>

#include "tensorprobe/compare/calibration.h"
#include "tensorprobe/compare/docket.h"
#include "tensorprobe/compare/history.h"
#include "tensorprobe/compare/testimony.h"

namespace tensorprobe {

// What a rank carries from one step to the next.
struct Past {
  History history;
  // The good run's, before and after its latest step. A calibration is too large to keep for each
  // rank, and is made again from this.
  std::array<History, 2> good;
  std::string key;  // Stands for all that it was made from, where work is kept for a rerun.
};

// Reads and aligns a case, which can then be judged any number of times.
class Hearing {
 public:
  Hearing(const Case& subject, const Criteria& criteria, Past past,
          const StepPair::Progress& progress);
  Hearing(const Hearing&) = delete;
  Hearing& operator=(const Hearing&) = delete;
  ~Hearing();

  // `after` gets what the rank goes on with, whose causes are numbered as the claims are.
  Testimony judge(const Precedents& earlier, const Brief& brief, Past& after);

  // As it was last judged. Null if it could not be read.
  const StepPair* pair() const { return pair_.get(); }

 private:
  void forget_judgement();
  void note_pairing();
  void calibrate(const Case& subject);

  const Criteria& criteria_;
  Past past_;
  Count unjudged_;
  std::unique_ptr<StepPair> pair_;
  std::vector<Outcome> first_outcomes_;  // Of all its cells, before any judgement.
  Calibration calibration_;
};

}  // namespace tensorprobe
