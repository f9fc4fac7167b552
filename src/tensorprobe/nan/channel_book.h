#pragma once

// A channel lists all of its ranks, which is too much to repeat for each exchange of a large job.

#include <map>
#include <vector>

#include "tensorprobe/compare/exchanges.h"

namespace tensorprobe {

// An ExchangeKey, with its channel's number in a book.
struct Passage {
  size_t channel = 0;
  int64_t sequence = 0;

  auto operator<=>(const Passage&) const = default;  // NOLINT(modernize-use-nullptr)
};

class ChannelBook {
 public:
  size_t number_of(const Channel& channel) {
    const auto [entry, is_new] = numbers_.try_emplace(channel, channels_.size());
    if (is_new) channels_.push_back(channel);
    return entry->second;
  }
  Passage passage_of(const ExchangeKey& key) { return {number_of(key.channel), key.sequence}; }

  const Channel& operator[](const Passage& passage) const { return channels_[passage.channel]; }
  const std::vector<Channel>& channels() const { return channels_; }
  // In the order of the channels themselves.
  const std::map<Channel, size_t>& numbers() const { return numbers_; }

 private:
  std::map<Channel, size_t> numbers_;
  std::vector<Channel> channels_;
};

}  // namespace tensorprobe
