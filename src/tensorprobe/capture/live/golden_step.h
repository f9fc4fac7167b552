#pragma once

#include <unordered_map>

#include "tensorprobe/capture/call.h"
#include "tensorprobe/capture/config.h"
#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

// One rank's step of the recording in bench_path.
class GoldenStep {
 public:
  struct Entry {
    const Record* record;
    std::vector<Leaf> leaves;
    std::vector<Entry*> gradients;  // Its backward records.
    int64_t counter = 0;            // Known once it has been among the candidates.
    bool is_paired = false;
  };

  // Throws, with the file and the cause, if there is no such step or it cannot be read.
  GoldenStep(const Path& root, int64_t step, int64_t rank);
  GoldenStep(const GoldenStep&) = delete;
  GoldenStep& operator=(const GoldenStep&) = delete;

  const Trace& trace() const { return trace_; }
  bool has_checksums(SummaryMode mode) const;

  // The records of the same operator that stand near the call's place, the likeliest first. Their
  // inputs must decide, since an extra call shifts the counters.
  std::vector<Entry*> candidates(const Call& call);
  void pair(const Call& call, Entry& entry);

 private:
  Trace trace_;
  std::unordered_map<std::string_view, Entry> by_name_;
  std::unordered_map<std::string, int64_t> shifts_;  // By stem: the golden counter less ours.
};

}  // namespace tensorprobe
