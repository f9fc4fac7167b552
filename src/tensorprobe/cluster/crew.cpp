#include "tensorprobe/cluster/crew.h"

#include <algorithm>
#include <thread>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/cluster/vigil.h"
#include "tensorprobe/cluster/wire.h"

namespace tensorprobe {
namespace {

// torch's store refuses values of more than 8 MiB. A piece begins with one of these marks.
constexpr size_t kPieceBytes = 4 * kMiB;
constexpr char kMore = '+';
constexpr char kLast = '.';

constexpr std::chrono::microseconds kShortestPause(100);
constexpr std::chrono::microseconds kLongestPause(200'000);

std::string piece_key(const std::string& key, size_t piece) {
  return fmt::format("{}/{}", key, piece);
}

}  // namespace

template <typename Use>
auto Crew::with_store(Use use) const {
  try {
    if (!vigil_->trouble()) return use(vigil_->store());
  } catch (const Error& error) {
    vigil_->note_lost_store(error.what());
  }
  throw CrewError(vigil_->trouble().value_or(""));
}

int Crew::cores() const { return std::max(1, available_cores() / static_cast<int>(local_count())); }

std::string Crew::name_of(size_t worker) const {
  if (vigil_ == nullptr) return fmt::format("worker {} on {}", worker, host_name());
  return with_store([&](KeyStore& /*store*/) { return vigil_->name_of(worker); });
}

void Crew::put(const std::string& key, std::string_view text) {
  for (size_t piece = 0; piece == 0 || !text.empty(); ++piece) {
    std::string value(1, text.size() > kPieceBytes ? kMore : kLast);
    value += text.substr(0, kPieceBytes);
    text.remove_prefix(value.size() - 1);
    with_store([&](KeyStore& store) { store.set(piece_key(key, piece), value); });
    if (key.starts_with("all/")) broadcast_keys_.push_back(piece_key(key, piece));
  }
}

// The store's own wait would hold the connection, which the pulse needs.
std::string Crew::await(const std::string& key) {
  for (std::chrono::microseconds pause = kShortestPause;;
       pause = std::min(kLongestPause, pause + pause / 4)) {
    std::optional<std::string> value = with_store([&](KeyStore& store) { return store.get(key); });
    if (value) return std::move(*value);
    std::this_thread::sleep_for(pause);
  }
}

std::string Crew::take(const std::string& key, bool is_only_reader) {
  std::string text;
  for (size_t piece = 0;; ++piece) {
    const std::string value = await(piece_key(key, piece));
    if (is_only_reader) with_store([&](KeyStore& store) { store.remove(piece_key(key, piece)); });
    text.append(value, 1);
    if (value.front() == kLast) return text;
  }
}

std::vector<std::string> Crew::gather(std::string text) {
  const std::string round = next_round();
  const auto key = [&](size_t worker) { return fmt::format("from/{}/{}", round, worker); };
  std::vector<std::string> texts;
  if (!is_leader()) {
    put(key(number()), text);
    return texts;
  }
  texts.push_back(std::move(text));
  for (size_t worker = 1; worker < count(); ++worker) texts.push_back(take(key(worker), true));
  for (const std::string& old : std::exchange(broadcast_keys_, {}))
    with_store([&](KeyStore& store) { store.remove(old); });
  return texts;
}

std::string Crew::broadcast(std::string text) {
  const std::string key = "all/" + next_round();
  if (!is_leader()) return take(key, false);
  if (count() > 1) put(key, text);
  return text;
}

std::string Crew::scatter(std::vector<std::string> texts) {
  const std::string round = next_round();
  const auto key = [&](size_t worker) { return fmt::format("to/{}/{}", round, worker); };
  if (!is_leader()) return take(key(number()), true);
  for (size_t worker = 1; worker < count(); ++worker) put(key(worker), texts.at(worker));
  return std::move(texts.at(0));
}

std::vector<std::string> Crew::all_gather(std::string text) {
  std::vector<std::string> texts = gather(std::move(text));
  if (count() == 1) return texts;
  return unbundled(broadcast(bundled(texts)));
}

void Crew::agree_on(std::string_view what, std::string text) {
  const std::vector<std::string> texts = gather(std::move(text));
  std::string quarrel;
  for (size_t worker = 1; worker < texts.size() && quarrel.empty(); ++worker) {
    if (texts[worker] == texts[0]) continue;
    quarrel = fmt::format("the workers must have the same {}, but {} has {} and {} has {}", what,
                          name_of(0), texts[0], name_of(worker), texts[worker]);
  }
  quarrel = broadcast(std::move(quarrel));
  if (!quarrel.empty()) throw CrewError(quarrel);
}

}  // namespace tensorprobe
