#pragma once

#include "tensorprobe/check/outcome.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe {

// One row of the result table.
struct CheckedCall {
  int64_t step = 0;
  int64_t rank = 0;
  std::string name;  // Of its records, without ".forward" or ".backward".
  std::string op;
  std::string module;
  SourceLine source;
  std::string fingerprint;  // Of its records and of the options that bear on its result.
  CallOutcome outcome;

  // The backward side if its result is worse than the forward one's, which may be absent.
  bool is_decided_by_backward() const {
    if (!outcome.forward || !outcome.backward) return !outcome.forward;
    if (is_failure(outcome.forward->result)) return false;
    const CheckResult backward = outcome.backward->result;
    return is_failure(backward) ||
           (outcome.forward->result == CheckResult::kPassed && backward != CheckResult::kPassed &&
            backward != CheckResult::kLeftOut);
  }
  const SideOutcome& decisive() const {
    return is_decided_by_backward() ? *outcome.backward : *outcome.forward;
  }
  std::string record_name() const {
    return name + (is_decided_by_backward() ? ".backward" : ".forward");
  }
};

}  // namespace tensorprobe
