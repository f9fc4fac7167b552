#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorprobe/compare/finding.h"

namespace tensorprobe {

// Strongest first.
enum class Standing : uint8_t {
  kFirm,
  kHearsay,   // It may have come from another rank, whose part could not be seen.
  kSideline,  // Nothing in the model uses it: a metric, perhaps.
  kPresumed,  // An argument differs, and any effect is hidden in noise.
  kUnused,    // It is inside the model, and nothing depends on it.
};

constexpr bool matters(Standing standing) { return standing <= Standing::kHearsay; }

// The same for all findings at one place, on any rank and in any step. Unlike the number of a
// cause, it is known before the ranks have been heard.
size_t label_of(const Finding& finding);

// Adds a name to the first few.
void list_among_first(std::vector<std::string>& names, const std::string& name);

// As much of a cause as the judging of later steps needs.
struct Precedent {
  size_t label = 0;
  Standing standing = Standing::kUnused;
  std::set<size_t> merged;  // Those that have met it in a record, and are used as soon as it is.
};
using Precedents = std::vector<Precedent>;  // By the number of the cause.

// The findings of all ranks in the steps that are settled, each with what follows from it.
class Causes {
 public:
  // Returns its number. A finding at the place of an earlier one is that one again.
  size_t add(const Finding& finding);
  void add_consequences(size_t cause, const Consequences& more);

  Precedent& operator[](size_t cause) { return precedents_[cause]; }
  const Precedents& precedents() const { return precedents_; }
  size_t size() const { return precedents_.size(); }

  // The likeliest first, with the repeats of each folded into it.
  std::vector<Finding> ranked() const;
  std::vector<Finding> unused() const;

 private:
  std::vector<Finding> findings_;
  Precedents precedents_;
  std::map<size_t, size_t> by_label_;
};

}  // namespace tensorprobe
