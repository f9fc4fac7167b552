#include "tensorprobe/compare/claims.h"

#include <algorithm>
#include <utility>

#include "tensorprobe/compare/merge/merged_step.h"

namespace tensorprobe {

Claim& Claims::claim(size_t cause) {
  const auto [entry, is_new] = claims_.try_emplace(cause);
  if (is_new && cause < earlier_.size()) entry->second.standing = earlier_[cause].standing;
  return entry->second;
}

size_t Claims::add(Finding finding, Standing standing) {
  ++findings_;
  const size_t label = label_of(finding);
  auto cause =
      static_cast<size_t>(std::ranges::find(earlier_, label, &Precedent::label) - earlier_.begin());
  if (cause == earlier_.size()) cause = by_label_.try_emplace(label, size_).first->second;
  Claim& found = claim(cause);
  found.standing = cause == size_ ? standing : std::min(found.standing, standing);
  found.is_weighed = true;
  if (!found.finding) found.finding = std::move(finding);
  size_ = std::max(size_, cause + 1);
  return cause;
}

size_t Claims::add_foreign() {
  claim(size_);
  return size_++;
}

void Claims::note_consequence(size_t cause, const StepPair& pair, size_t node) {
  Claim& reached = claim(cause);
  Consequences& consequences = reached.consequences;
  ++consequences.records;
  consequences.ranks.merge(pair.merged ? pair.merged->sides[0].sources[node].ranks()
                                       : std::set{pair.rank});
  consequences.last_step = pair.step;
  const std::string& module = pair.target[node].record->module;
  if (!reached.finding || module != reached.finding->module)
    list_among_first(consequences.modules, module);
}

void Claims::note_use(size_t cause) {
  Claim& used = claim(cause);
  if (!tensorprobe::matters(used.standing)) used.standing = Standing::kFirm;
  // The rank that sent a cause has used it already, and may yet see that it does no harm.
  used.is_weighed = used.is_weighed || cause < earlier_.size();
  if (!std::exchange(used.is_used, true) && cause < earlier_.size())
    used.merged.insert(earlier_[cause].merged.begin(), earlier_[cause].merged.end());
  for (const size_t other : std::exchange(used.merged, {})) note_use(other);
}

void Claims::withdraw(size_t cause) {
  Claim& withdrawn = claim(cause);
  withdrawn.standing = Standing::kUnused;
  withdrawn.is_weighed = true;
}

void Claims::note_merge(size_t kept, size_t lost) {
  if (kept != lost && lost != kNone && !matters(lost)) claim(kept).merged.insert(lost);
}

bool Claims::matters(size_t cause) const {
  const auto own = claims_.find(cause);
  return tensorprobe::matters(own != claims_.end() ? own->second.standing
                                                   : earlier_[cause].standing);
}

}  // namespace tensorprobe
