#pragma once

#include <unordered_map>
#include <utility>

namespace tensorprobe {

// A map in bounded memory: it keeps at least the last `Capacity` keys that were set.
template <typename Key, typename Mapped, size_t Capacity>
class RecentMap {
 public:
  Mapped& set(const Key& key, Mapped value) {
    if (young_.size() >= Capacity) age();
    return young_.insert_or_assign(key, std::move(value)).first->second;
  }

  const Mapped* find(const Key& key) const {
    for (const auto* generation : {&young_, &old_}) {
      if (const auto found = generation->find(key); found != generation->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  // Forgets what has not been set since the last call.
  void age() {
    old_.swap(young_);
    young_.clear();
  }

  void clear() {
    old_.clear();
    young_.clear();
  }

 private:
  std::unordered_map<Key, Mapped> young_;
  std::unordered_map<Key, Mapped> old_;
};

}  // namespace tensorprobe
