#include "tensorprobe/nan/taint_links.h"

#include <fmt/format.h>

#include <algorithm>

namespace tensorprobe {
namespace {

bool is_copy(const ExchangeKey& key) {
  return key.channel.pattern == Pattern::kPointToPoint ||
         key.channel.pattern == Pattern::kBroadcast;
}

// Whether a tensor with the same contents was sent in a way that could have brought it here.
bool can_carry(const Parcel& sent, const Parcel& received, int64_t receiver) {
  if (!sent.key) return !received.key;
  const Channel& channel = sent.key->channel;
  if (received.key && received.key->channel.sender != kUnknownRank) {
    return channel == received.key->channel;
  }
  return channel.pattern == Pattern::kPointToPoint
             ? channel.receiver == receiver
             : is_copy(*sent.key) && std::ranges::count(channel.group, receiver) > 0;
}

template <typename Map, typename Key>
std::span<const Parcel> parcels_at(const Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? std::span<const Parcel>() : found->second;
}

}  // namespace

void TaintLinks::add(const Location& location, std::span<const Exchange> exchanges,
                     const TracedStep& traced) {
  for (const Exchange& exchange : exchanges) current_.present[exchange.key].insert(location.rank);
  for (const Parcel& parcel : traced.outgoing) {
    if (parcel.key) current_.by_key[*parcel.key].push_back(parcel);
    if (!parcel.label.empty()) current_.by_label[parcel.label].push_back(parcel);
    current_.by_fingerprint[parcel.fingerprint].push_back(parcel);
  }
  incoming_.insert(incoming_.end(), traced.incoming.begin(), traced.incoming.end());
}

bool TaintLinks::link(Taints& taints) {
  for (const Parcel& parcel : std::exchange(waiting_, {})) find_senders(parcel, true, taints);
  for (Parcel& parcel : std::exchange(incoming_, {})) {
    find_senders(parcel, false, taints);
    Taint& taint = taints[parcel.taint];
    if (!parcel.key || !taint.sources.empty()) continue;
    explain_orphan(parcel, taint);
    if (is_copy(*parcel.key)) waiting_.push_back(std::move(parcel));
  }
  previous_ = std::exchange(current_, {});
  return !waiting_.empty();
}

void TaintLinks::find_senders(const Parcel& parcel, bool is_retry, Taints& taints) const {
  Taint& taint = taints[parcel.taint];
  const size_t known = taint.sources.size();
  const auto add = [&](const Parcel& sent) {
    const Taint& source = taints[sent.taint];
    const bool is_elsewhere = parcel.key || source.site.rank != taint.site.rank;
    if (is_elsewhere && sent.taint != parcel.taint &&
        (taint.values.has_nan || source.values.has_inf)) {
      taint.sources.push_back(sent.taint);
    }
  };
  if (parcel.key && !is_retry) {
    for (const Parcel& sent : parcels_at(current_.by_key, *parcel.key)) {
      if (!is_copy(*parcel.key) || sent.fingerprint == parcel.fingerprint) add(sent);
    }
  }
  for (const Parcel& sent : parcels_at(current_.by_label, parcel.label)) add(sent);
  if (parcel.key && !is_copy(*parcel.key)) return;
  // The ranks may count their steps from different points, and then only the contents tell.
  for (const Step* step : {&current_, &previous_}) {
    if (taint.sources.size() > known) return;
    for (const Parcel& sent : parcels_at(step->by_fingerprint, parcel.fingerprint)) {
      if (can_carry(sent, parcel, taint.site.rank)) add(sent);
    }
  }
}

void TaintLinks::explain_orphan(const Parcel& parcel, Taint& taint) const {
  const std::set<int64_t>& present = current_.present.at(*parcel.key);
  std::vector<int64_t> absent = parcel.key->channel.members();
  std::erase_if(absent, [&](int64_t rank) { return present.contains(rank); });
  if (absent.empty()) {
    taint.story += parcel.key->channel.pattern == Pattern::kAllReduce && taint.values.has_inf
                       ? " Every rank's input is finite, so the sum overflowed or was damaged."
                       : " No rank sent that.";
    return;
  }
  taint.maker = Maker::kAbsentRank;
  taint.is_scaled_overflow = taint.is_scaled_overflow && !is_copy(*parcel.key);
  taint.story += absent.front() == kUnknownRank
                     ? std::string(" It came from another rank, which the recording does not name.")
                     : fmt::format(" It came from rank {}, whose part in this is not recorded.",
                                   fmt::join(absent, " or "));
}

}  // namespace tensorprobe
