#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// Strongest first.
enum class Standing : uint8_t {
  kFirm,
  kHearsay,   // It may have come from another rank, whose part could not be seen.
  kSideline,  // Nothing in the model uses it: a metric, perhaps.
  kPresumed,  // An argument differs, and any effect is hidden in noise.
  kUnused,    // It is inside the model, and nothing depends on it.
};

// The findings of all steps and ranks, each with what follows from it.
class Causes {
 public:
  // Returns its number. A finding at the place of an earlier one is that one again.
  size_t add(Finding finding, Standing standing);

  // A record differs because of a cause. If it is one that the run goes on from, the cause is used.
  void note_consequence(size_t cause, const StepPair& pair, size_t node);
  void note_use(size_t cause);

  void withdraw(size_t cause) { entries_[cause].standing = Standing::kUnused; }

  // A record has both among its inputs, and goes on as a consequence of `kept` alone.
  void note_merge(size_t kept, size_t lost);

  bool matters(size_t cause) const { return entries_[cause].standing <= Standing::kHearsay; }
  size_t size() const { return entries_.size(); }
  size_t first_firm() const;  // Or kNone.

  // The likeliest first, with the repeats of each folded into it.
  std::vector<Finding> ranked() const;
  std::vector<Finding> unused() const;

 private:
  struct Entry {
    Finding finding;
    Standing standing;
    std::set<size_t> merged;
  };

  std::vector<Entry> entries_;
  std::map<std::string, size_t> by_place_;
};

}  // namespace tensorprobe
