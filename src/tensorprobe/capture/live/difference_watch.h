#pragma once

#include <deque>
#include <unordered_set>

#include "tensorprobe/capture/live/call_pair.h"
#include "tensorprobe/capture/live/catch.h"
#include "tensorprobe/capture/live/golden_step.h"
#include "tensorprobe/capture/live/operator_model.h"
#include "tensorprobe/capture/step_output.h"

namespace tensorprobe {

// Finds the calls whose inputs agree with those of a golden call, and whose outputs do not.
class DifferenceWatch {
 public:
  struct Verdict {
    std::vector<Catch> catches;  // Earlier calls that were in doubt, then perhaps this one.
    bool is_in_doubt = false;
  };

  // False, after a message, if the step cannot be compared.
  bool begin_step(const Config& config, int64_t step, int64_t rank, StepOutput& output);
  // Calls come in the order in which they ended.
  Verdict judge(const Call& call);
  // Gives the calls that are still in doubt.
  std::vector<Catch> settle();
  void end_step();

  // How many calls were compared, and why the others were not.
  std::string coverage() const;

 private:
  using Entry = GoldenStep::Entry;

  // A golden call whose inputs agree.
  struct Match {
    Entry* entry = nullptr;
    double input_error = 0;
    bool floats_differ = false;
    bool has_flipped = false;  // A choice between close values came out the other way.
    std::string argument;      // One that differs.
    std::string fault;         // An output that differs.
    bool has_other_shape = false;
    Gaps gaps;
    std::vector<const TensorInfo*> differentiable;  // The golden inputs that get a gradient's slot.
  };

  // A call with another argument may be an extra one, with the true counterpart still to come.
  struct Doubt {
    Catch suspect;
    const Entry* entry;
    int64_t deadline;
  };

  struct Subject {
    const Call& call;
    std::vector<Leaf> leaves;
    Nature nature;
    const Match* forward = nullptr;
  };

  std::optional<Match> find_match(Subject& subject);
  std::optional<Match> try_match(const Subject& subject, Entry& entry) const;
  bool agrees(const Record& record, const TensorPair& input) const;
  void judge_outputs(const Subject& subject, Match& match) const;
  bool is_noise(const Subject& subject, const Match& match, const TensorPair& output) const;
  double unseen_noise(const Subject& subject, const Entry& entry) const;
  void note_unmatched(const Subject& subject, const Entry* likeliest);
  void accuse(const Subject& subject, const Match& match, Verdict& verdict);

  std::optional<GoldenStep> golden_;
  int64_t step_ = 0;
  bool by_checksum_ = false;
  bool has_lacked_step_ = false;

  std::unordered_map<std::string, std::optional<Match>>
      forwards_;                             // Empty for one that has parted.
  std::unordered_set<std::string> tainted_;  // Calls whose results differ for a known reason.
  int64_t last_explained_ = -1;              // The serial of the latest of those.
  double ambient_ = 0;                       // The largest error that has passed for noise.
  std::deque<Doubt> doubts_;
  std::unordered_set<std::string> extras_;  // Calls whose doubt was lifted, in any step.

  int64_t seen_ = 0;
  int64_t compared_ = 0;
  int64_t alone_ = 0;
  std::string first_parted_;
};

}  // namespace tensorprobe
