#include "tensorprobe/nan/taint_links.h"

#include <fmt/format.h>

#include <algorithm>

namespace tensorprobe {
namespace {

// Among more ranks, receivers share one list of senders. Each with its own would take the square.
constexpr size_t kMostListedRanks = 32;

template <typename Map, typename Key>
Map::mapped_type* senders_at(Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

}  // namespace

bool TaintLinks::is_copy(const Passage& key) const {
  const Pattern pattern = channels_[key].pattern;
  return pattern == Pattern::kPointToPoint || pattern == Pattern::kBroadcast;
}

// Whether a copy with the same contents was sent in a way that could have brought it here.
bool TaintLinks::can_carry(const Passage& sent, const Parcel& received) const {
  if (received.key && channels_[*received.key].sender != kUnknownRank)
    return sent.channel == received.key->channel;
  const Channel& channel = channels_[sent];
  const int64_t receiver = taints_[received.taint].site.rank;
  return channel.pattern == Pattern::kPointToPoint
             ? channel.receiver == receiver
             : std::ranges::count(channel.group, receiver) > 0;
}

void TaintLinks::enlist(const Parcel& parcel, Senders& senders) const {
  const auto rank_of = [&](const Parcel& one) { return taints_[one.taint].site.rank; };
  if (senders.parcels.empty() || rank_of(senders.parcels.back()) != rank_of(parcel))
    ++senders.ranks;
  senders.parcels.push_back({parcel.taint, parcel.fingerprint, parcel.key});
}

void TaintLinks::add(int64_t rank, std::span<const Passage> passages, const TracedStep& traced) {
  for (const Passage& key : passages) current_.present[key].push_back(rank);
  for (const Parcel& parcel : traced.outgoing) {
    if (!parcel.label.empty()) enlist(parcel, current_.by_label[parcel.label]);
    if (!parcel.key) {
      enlist(parcel, current_.unkeyed[parcel.fingerprint]);
      continue;
    }
    enlist(parcel, current_.by_key[*parcel.key]);
    if (is_copy(*parcel.key)) enlist(parcel, current_.copies[parcel.fingerprint]);
  }
  for (const Parcel& parcel : traced.incoming) {
    // One that an earlier step has left may have been explained there.
    if (!parcel.is_unexplained || taints_[parcel.taint].sources.empty())
      incoming_.push_back(parcel);
  }
}

bool TaintLinks::link() {
  for (const Parcel& parcel : std::exchange(waiting_, {})) find_senders(parcel, true);
  for (Parcel& parcel : std::exchange(incoming_, {})) {
    find_senders(parcel, false);
    Taint& taint = taints_[parcel.taint];
    if (!parcel.key || !taint.sources.empty()) continue;
    explain_orphan(*parcel.key, taint);
    if (is_copy(*parcel.key)) waiting_.push_back(std::move(parcel));
  }
  previous_ = std::exchange(current_, {});
  return !waiting_.empty();
}

void TaintLinks::add_source(const Parcel& sent, const Parcel& received) {
  Taint& taint = taints_[received.taint];
  const Taint& source = taints_[sent.taint];
  const bool is_elsewhere = received.key || source.site.rank != taint.site.rank;
  if (is_elsewhere && sent.taint != received.taint &&
      (taint.values.has_nan || source.values.has_inf)) {
    taint.sources.push_back(sent.taint);
  }
}

// kNone if none of them could explain such a receiver.
size_t TaintLinks::crowd_of(const Senders& senders, bool has_nan) {
  // It must be neither the earliest of any taints, nor a place where a mask goes wrong.
  Taint crowd{.site = {.step = INT64_MAX}, .maker = Maker::kCrowd, .family = Family::kMove};
  for (const Parcel& sent : senders.parcels) {
    const NonFinite& values = taints_[sent.taint].values;
    if (!has_nan && !values.has_inf) continue;
    crowd.sources.push_back(sent.taint);
    crowd.values.has_nan = crowd.values.has_nan || (has_nan && values.has_nan);
  }
  if (crowd.sources.empty()) return kNone;
  taints_.push_back(std::move(crowd));
  return taints_.size() - 1;
}

void TaintLinks::add_sources(Senders* senders, const Parcel& received) {
  if (senders == nullptr) return;
  if (senders->ranks <= kMostListedRanks) {
    for (const Parcel& sent : senders->parcels) add_source(sent, received);
    return;
  }
  const bool has_nan = taints_[received.taint].values.has_nan;
  std::optional<size_t>& crowd = senders->crowds[has_nan ? 1 : 0];
  if (!crowd) crowd = crowd_of(*senders, has_nan);
  if (*crowd != kNone) taints_[received.taint].sources.push_back(*crowd);
}

void TaintLinks::find_senders(const Parcel& parcel, bool is_retry) {
  const std::vector<size_t>& sources = taints_[parcel.taint].sources;
  const size_t known = sources.size();
  Senders* keyed = parcel.key && !is_retry ? senders_at(current_.by_key, *parcel.key) : nullptr;
  if (parcel.key && !is_copy(*parcel.key)) return add_sources(keyed, parcel);
  if (keyed != nullptr) {
    for (const Parcel& sent : keyed->parcels) {
      if (sent.fingerprint == parcel.fingerprint) add_source(sent, parcel);
    }
  }
  add_sources(senders_at(current_.by_label, parcel.label), parcel);
  // The ranks may count their steps from different points, and then only the contents tell.
  for (Step* step : {&current_, &previous_}) {
    if (sources.size() == known) find_by_contents(parcel, *step);
  }
}

void TaintLinks::find_by_contents(const Parcel& parcel, Step& step) {
  if (!parcel.key) add_sources(senders_at(step.unkeyed, parcel.fingerprint), parcel);
  if (const Senders* copies = senders_at(step.copies, parcel.fingerprint)) {
    for (const Parcel& sent : copies->parcels) {
      if (can_carry(*sent.key, parcel)) add_source(sent, parcel);
    }
  }
}

void TaintLinks::explain_orphan(const Passage& key, Taint& taint) const {
  const std::vector<int64_t>& present = current_.present.at(key);
  std::vector<int64_t> absent = channels_[key].members();
  std::erase_if(absent, [&](int64_t rank) { return std::ranges::binary_search(present, rank); });
  if (absent.empty()) {
    taint.story += channels_[key].pattern == Pattern::kAllReduce && taint.values.has_inf
                       ? " Every rank's input is finite, so the sum overflowed or was damaged."
                       : " No rank sent that.";
    return;
  }
  taint.maker = Maker::kAbsentRank;
  taint.is_scaled_overflow = taint.is_scaled_overflow && !is_copy(key);
  taint.story += absent.front() == kUnknownRank
                     ? std::string(" It came from another rank, which the recording does not name.")
                     : fmt::format(" It came from rank {}, whose part in this is not recorded.",
                                   fmt::join(absent, " or "));
}

}  // namespace tensorprobe
