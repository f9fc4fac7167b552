#pragma once

// Do two checkpoints hold the same model?

#include <functional>
#include <list>

#include "tensorprobe/checkpoint/checkpoint.h"
#include "tensorprobe/checkpoint/name_mapping.h"
#include "tensorprobe/checkpoint/outcome.h"
#include "tensorprobe/compare/comparison.h"

namespace tensorprobe::checkpoint {

struct Request {
  Path target;
  Path golden;
  Path mapping;
  std::vector<std::string> ignored;  // Patterns of names.
  bool compares_all = false;         // The state of optimizers and generators too.
};

// Its outcomes point into its checkpoints, so it can be moved but not copied.
struct Result {
  std::unique_ptr<const Checkpoint> target;  // Null if it could not be opened.
  std::unique_ptr<const Checkpoint> golden;
  std::list<Weight> adapted;  // Weights of theirs, in the other framework's shape.
  Verdict verdict = Verdict::kInconclusive;
  Coverage coverage;
  Outcomes outcomes;                     // Of every weight, and of the replicas that are amiss.
  std::vector<const Outcome*> findings;  // The likeliest cause first.
  std::vector<std::string> problems;
  std::vector<std::string> notes;
};

// What cannot be read becomes a problem. `on_progress` gets 0 to 1, from any thread.
Result compare_checkpoints(const Request& request, const std::function<void(double)>& on_progress);

}  // namespace tensorprobe::checkpoint
