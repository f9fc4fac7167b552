#include "tensorprobe/monitor/meeting.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "tensorprobe/base/number.h"
#include "tensorprobe/base/warning.h"

namespace tensorprobe::monitor {
namespace {

constexpr int kMostTimesLate = 3;
constexpr double kShortestPause = 1e-4;
constexpr double kLongestPause = 0.02;
constexpr double kLongestLingering = 2;

std::string key_of(std::string_view what, int64_t rank, int64_t round = 0) {
  return fmt::format("{}/{}/{}", what, rank, round);
}

}  // namespace

Meeting::Meeting(std::unique_ptr<Store> store, Place place)
    : store_(std::move(store)), place_(place), members_{place.rank} {
  pass(-1);
}

void Meeting::pass(int64_t round) {
  store_->set(key_of("progress", place_.rank), std::to_string(round));
}

int64_t Meeting::progress_of(int64_t rank) {
  return parse_index(store_->get(key_of("progress", rank)).value_or("")).value_or(-1);
}

// Ranks that train together have all been through set_monitor by the end of the first step.
void Meeting::find_members() {
  if (!std::has_single_bit(++rounds_held_)) return;
  for (int64_t rank = 0; rank < place_.world_size; ++rank) {
    if (!members_.contains(rank) && store_->get(key_of("progress", rank))) members_.insert(rank);
  }
}

std::optional<std::string> Meeting::await(const std::string& key, int64_t sender, int64_t round,
                                          double deadline) {
  for (const double start = store_->now();;) {
    std::optional<std::string> value = store_->get(key);
    const int64_t progress = value ? -1 : progress_of(sender);
    // It may have sent the value and moved on between the two looks.
    if (progress >= round) value = store_->get(key);
    if (value) store_->remove(key);
    if (value || progress >= round) return value;
    if (const auto late = late_.find(sender);
        late != late_.end() &&
        (late->second.times >= kMostTimesLate || late->second.progress == progress)) {
      return std::nullopt;
    }
    if (store_->now() >= deadline) {
      late_[sender] = {late_[sender].times + 1, progress};
      warn(fmt::format("the monitor of rank {} has not ended its step, so rank {} goes on alone",
                       sender, place_.rank));
      return std::nullopt;
    }
    store_->pause(std::clamp((store_->now() - start) / 8, kShortestPause, kLongestPause));
  }
}

std::string Meeting::chair(int64_t round, double deadline, const std::string& letter,
                           const std::function<Mail(const Mail&)>& answer) {
  Mail letters{{place_.rank, letter}};
  for (const int64_t rank : members_) {
    if (rank == place_.rank) continue;
    if (auto found = await(key_of("letter", rank, round), rank, round, deadline))
      letters[rank] = std::move(*found);
  }
  Mail replies = answer(letters);
  unread_.clear();
  for (const auto& [rank, unused] : letters) {
    if (rank != place_.rank)
      store_->set(unread_.emplace_back(key_of("reply", rank, round)), replies[rank]);
  }
  return std::move(replies[place_.rank]);
}

std::optional<std::string> Meeting::hold(int64_t round, double patience, const std::string& letter,
                                         const std::function<Mail(const Mail&)>& answer) {
  find_members();
  std::optional<std::string> reply;
  if (*members_.begin() == place_.rank) {
    reply = chair(round, store_->now() + patience, letter, answer);
  } else {
    store_->set(key_of("letter", place_.rank, round), letter);
    // The chair may itself be waiting.
    reply = await(key_of("reply", place_.rank, round), *members_.begin(), round,
                  store_->now() + 1.5 * patience);
    if (!reply) store_->remove(key_of("letter", place_.rank, round));
  }
  pass(round);
  return reply;
}

void Meeting::linger() {
  for (int pauses = 0; !unread_.empty() && pauses * kLongestPause < kLongestLingering; ++pauses) {
    std::erase_if(unread_, [&](const std::string& key) { return !store_->get(key); });
    store_->pause(kLongestPause);
  }
}

}  // namespace tensorprobe::monitor
