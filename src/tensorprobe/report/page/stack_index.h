#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorprobe/recording/trace.h"
#include "tensorprobe/report/page/packer.h"

namespace tensorprobe::page {

// Numbers keys from 0, as they come.
template <typename Key>
class Numbering {
 public:
  size_t number(const Key& key) {
    const auto [entry, is_new] = numbers_.try_emplace(key, keys_.size());
    if (is_new) keys_.push_back(&entry->first);
    return entry->second;
  }

  const std::vector<const Key*>& keys() const { return keys_; }

 private:
  std::map<Key, size_t> numbers_;
  std::vector<const Key*> keys_;
};

// The call stacks of all steps and ranks, each once. A part's rows count through a list of its own,
// so that their numbers do not depend on which parts came before.
class StackIndex {
 public:
  // The list has no stack at 0, then those of each trace. Returns its number. It may be called from
  // any thread.
  size_t add(const Trace& target, const Trace* golden);

  // `lists` has the number of each part's list. web/data/stacks.js reads it.
  void pack(std::span<const size_t> lists, Packer& out) const;

 private:
  using Hashes = std::vector<uint64_t>;

  std::mutex mutex_;
  Numbering<std::string> frames_;
  std::unordered_map<uint64_t, std::vector<size_t>> stacks_;  // The frames' numbers, by hash.
  Numbering<Hashes> lists_;
};

}  // namespace tensorprobe::page
