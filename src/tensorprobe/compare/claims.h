#pragma once

#include <map>
#include <optional>
#include <set>

#include "tensorprobe/compare/causes.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// What one rank's step says about one cause.
struct Claim {
  std::optional<Finding> finding;  // If it was found here.
  Standing standing = Standing::kFirm;
  bool is_weighed = false;  // The rank has found, used or withdrawn it, which gave it its standing.
  bool is_used = false;
  std::set<size_t> merged;  // Since it was last used.
  Consequences consequences;
};

// The causes as one rank sees them while its step is judged. Those of earlier steps have their
// numbers. New ones count on from there, and get theirs when the step is settled.
class Claims {
 public:
  explicit Claims(const Precedents& earlier) : earlier_(earlier), size_(earlier.size()) {}

  // Returns its number. A finding at the place of an earlier one is that one again.
  size_t add(Finding finding, Standing standing);

  // A number that stands for whichever cause a delivery brings from another rank.
  size_t add_foreign();

  // A record differs because of a cause.
  void note_consequence(size_t cause, const StepPair& pair, size_t node);
  void note_use(size_t cause);
  void withdraw(size_t cause);

  // A record has both among its inputs, and goes on as a consequence of `kept` alone.
  void note_merge(size_t kept, size_t lost);

  bool matters(size_t cause) const;
  size_t label(size_t found_cause) const { return label_of(*claims_.at(found_cause).finding); }
  size_t size() const { return size_; }
  size_t findings() const { return findings_; }  // How often one has been added.

  std::map<size_t, Claim> take() { return std::move(claims_); }

 private:
  Claim& claim(size_t cause);

  const Precedents& earlier_;
  std::map<size_t, Claim> claims_;
  std::map<size_t, size_t> by_label_;
  size_t size_;
  size_t findings_ = 0;
};

}  // namespace tensorprobe
