#include "tensorprobe/compare/settlement.h"

#include <algorithm>
#include <utility>

namespace tensorprobe {
namespace {

using Need = Settlement::Need;

// The cause that a collective will prove to be, once its rank has been judged again. Reckoning with
// it saves a round for each later exchange.
constexpr size_t kComingCause = kNone - 1;
// Levels of noise within this factor give the same findings, but for the closest calls.
constexpr double kLikeLevels = 1.25;

bool excuses_more(const Delivery& one, const Delivery& other) {
  return (one.is_flipped && !other.is_flipped) || one.roughness > other.roughness ||
         one.level > kLikeLevels * other.level;
}

bool is_unexplained(const Receipt& receipt, const Delivery& truth) {
  return !receipt.was_tainted && !truth.is_tainted && receipt.unexplained > truth.explained() &&
         (truth.is_whole || !receipt.may_be_foreign_noise);
}

// A judge that knew of fewer excuses than there are, and yet found nothing, need not look again.
Need need_at(const Testimony& testimony, const Stop& stop, const Delivery& truth) {
  const Receipt& receipt = *stop.receipt;
  const Delivery& assumed = receipt.assumed;
  if ((assumed.is_tainted && !truth.is_tainted) || is_unexplained(receipt, truth))
    return Need::kExcused;
  const bool has_missed_cause = truth.is_tainted && !assumed.is_tainted && !receipt.was_tainted;
  const bool was_too_strict = has_missed_cause || excuses_more(truth, assumed);
  if (was_too_strict && testimony.findings > stop.findings) return Need::kDoubt;
  if (testimony.was_briefed && excuses_more(assumed, truth)) return Need::kSlack;
  return was_too_strict || !testimony.was_briefed ? Need::kDetail : Need::kNo;
}

}  // namespace

Settlement::Settlement(std::span<const Testimony> testimonies, size_t earlier)
    : testimonies_(testimonies), earlier_(earlier), walkers_(testimonies.size()) {
  announce();
  for (size_t rank = 0; rank < walkers_.size(); ++rank) ready_.insert(rank);
  while (!ready_.empty() || !blocked_.empty()) {
    // If all wait for others, the recorded order cannot be the true one.
    const bool is_impatient = ready_.empty();
    std::set<size_t>& ranks = is_impatient ? blocked_ : ready_;
    advance(ranks.extract(ranks.begin()).value(), is_impatient);
  }
}

// The distances are measured, so they are known before the causes are.
void Settlement::announce() {
  for (const Testimony& testimony : testimonies_) {
    for (const Stop& stop : testimony.stops) {
      if (!stop.post) continue;
      Pool& pool = pools_[{stop.channel, stop.sequence}];
      pool.delivery.distance += stop.post->distance;
      if (std::exchange(pool.last_sender, testimony.rank) != testimony.rank) ++pool.senders;
      ++pool.unposted;
      pool.content = stop.content;
      if (stop.content != 0) messages_.try_emplace(stop.content, &pool);
    }
  }
}

// One stop at a time, so that of the ranks which find the same after an exchange, the first is met
// first.
void Settlement::advance(size_t rank, bool is_impatient) {
  Walker& walker = walkers_[rank];
  const std::vector<Stop>& stops = testimonies_[rank].stops;
  if (walker.next == stops.size()) return pass_claims(rank, kNone);
  const Stop& stop = stops[walker.next];
  if (!std::exchange(walker.has_posted, true)) {
    pass_claims(rank, stop.claims);
    if (stop.post) post(rank, stop);
  }
  Pool* source = stop.receipt ? source_of(stop) : nullptr;
  if (source != nullptr && source->unposted > 0 && !is_impatient) {
    source->waiting.push_back(rank);
    blocked_.insert(rank);
    return;
  }
  walker.brief.emplace_back();
  if (stop.receipt) receive(rank, stop, source);
  walker.has_posted = false;
  ++walker.next;
  ready_.insert(rank);
}

void Settlement::pass_claims(size_t rank, size_t end) {
  std::vector<size_t>& causes = walkers_[rank].causes;
  const std::map<size_t, Claim>& claims = testimonies_[rank].claims;
  for (auto claim = claims.lower_bound(earlier_ + causes.size());
       claim != claims.end() && claim->first < end; ++claim) {
    causes.push_back(earlier_ + found_.size());
    found_.push_back(&claim->second.finding.value());
    events_.push_back({rank, claim->first, causes.back()});
  }
}

// Where the judge was wrong about an earlier delivery, this is a guess at what it would have sent.
void Settlement::post(size_t rank, const Stop& stop) {
  const Walker& walker = walkers_[rank];
  const Post& post = *stop.post;
  Lineage sent{.roughness = post.roughness,
               .cause = cause_of(rank, post.cause),
               .is_flipped = post.is_flipped};
  if (post.cause != kNone && !sent.is_tainted()) {
    sent.roughness = 1;
    sent.merge(walker.lapsed);
  }
  if (post.differs) sent.merge(walker.unnoticed);

  Pool& pool = pools_.at({stop.channel, stop.sequence});
  pool.cause = std::min(pool.cause, sent.cause);
  Delivery& delivery = pool.delivery;
  delivery.level = std::max(delivery.level, post.level);
  delivery.roughness = std::max(delivery.roughness, sent.roughness);
  delivery.is_tainted = pool.cause != kNone;
  delivery.is_flipped = delivery.is_flipped || sent.is_flipped;
  if (--pool.unposted > 0) return;
  for (const size_t other : std::exchange(pool.waiting, {})) {
    if (blocked_.erase(other) > 0) ready_.insert(other);
  }
}

// A message is known by its contents, since sender and receiver may count it in different steps.
Settlement::Pool* Settlement::source_of(const Stop& stop) {
  const auto found = pools_.find({stop.channel, stop.sequence});
  Pool* keyed = found == pools_.end() ? nullptr : &found->second;
  if (stop.content == 0 || (keyed != nullptr && keyed->content == stop.content)) return keyed;
  if (const auto message = messages_.find(stop.content); message != messages_.end())
    return message->second;
  return stop.is_trailing ? nullptr : keyed;
}

void Settlement::receive(size_t rank, const Stop& stop, const Pool* source) {
  Walker& walker = walkers_[rank];
  const Receipt& receipt = *stop.receipt;
  Delivery& truth = walker.brief.back();
  if (source != nullptr) truth = source->delivery;
  truth.is_whole = source != nullptr && source->senders >= stop.senders;
  walker.need = std::max(walker.need, need_at(testimonies_[rank], stop, truth));

  size_t cause = source != nullptr ? source->cause : kNone;
  if (receipt.cause != kNone) {
    if (is_unexplained(receipt, truth) && !truth.is_flipped) cause = kComingCause;
    if (cause == kNone)
      walker.lapsed.merge({.roughness = truth.roughness, .is_flipped = truth.is_flipped});
    walker.causes.push_back(cause);
    events_.push_back({rank, receipt.cause, cause});
  } else if (cause != kNone && receipt.differs && !receipt.was_tainted) {
    walker.unnoticed.merge({.roughness = truth.roughness, .cause = cause});
    events_.push_back({rank, kNone, cause});
  }
}

size_t Settlement::cause_of(size_t rank, size_t claim) const {
  return claim < earlier_ || claim == kNone ? claim : walkers_[rank].causes.at(claim - earlier_);
}

size_t Settlement::number_of(size_t cause) const {
  if (cause >= kComingCause) return kNone;
  return cause < earlier_ ? cause : numbers_[cause - earlier_];
}

std::vector<size_t> Settlement::numbers(size_t rank) const {
  std::vector<size_t> numbers = walkers_[rank].causes;
  for (size_t& number : numbers) number = number_of(number);
  return numbers;
}

void Settlement::conclude(Causes& causes) {
  for (const Finding* finding : found_) numbers_.push_back(causes.add(*finding));
  for (const Testimony& testimony : testimonies_) {
    for (const auto& [cause, claim] : testimony.claims) {
      if (cause >= earlier_) break;
      if (claim.finding) causes.add(*claim.finding);
      if (claim.is_used) causes[cause].merged.clear();
      causes.add_consequences(cause, claim.consequences);
    }
  }
  for (const Event& event : events_) {
    const size_t cause = number_of(event.cause);
    const Testimony& testimony = testimonies_[event.rank];
    if (cause == kNone) continue;
    causes.add_consequences(cause, event.claim == kNone
                                       ? Consequences{1, testimony.step, {testimony.rank}}
                                       : testimony.claims.at(event.claim).consequences);
  }
  weigh(causes);
}

// A cause stands as it does on the rank where it stands best.
void Settlement::weigh(Causes& causes) const {
  std::set<size_t> weighed;
  for (size_t rank = 0; rank < testimonies_.size(); ++rank) {
    for (const auto& [own_number, claim] : testimonies_[rank].claims) {
      const size_t cause = number_of(cause_of(rank, own_number));
      if (cause == kNone) continue;
      Precedent& entry = causes[cause];
      for (const size_t other : claim.merged) entry.merged.insert(number_of(cause_of(rank, other)));
      if (!claim.is_weighed) continue;
      const bool is_first = weighed.insert(cause).second;
      entry.standing = is_first ? claim.standing : std::min(entry.standing, claim.standing);
    }
  }
}

}  // namespace tensorprobe
