#include "tensorprobe/cluster/vigil.h"

#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {
namespace {

constexpr const char* kPatienceVariable = "TENSORPROBE_WORKER_TIMEOUT";
constexpr double kDefaultPatience = 30;
// A worker has no pulse until it has imported PyTorch, perhaps from a slow shared disk.
constexpr double kLeastWaitForArrival = 20;
constexpr double kPatiencesForArrival = 4;
constexpr double kLongestPeriod = 0.5;
constexpr double kGuardPeriod = 0.1;
constexpr int64_t kTicksToNotice = 10;
constexpr const char* kTroubleKey = "trouble";

std::atomic<bool> is_terminated = false;

double read_patience() {
  const char* text = std::getenv(kPatienceVariable);
  if (text == nullptr || *text == '\0') return kDefaultPatience;
  const double seconds = to_double(parse_number(text).value_or(0.0));
  if (!(seconds >= 1 && seconds <= 1e6))
    fail("{} must be from 1 to 1000000 seconds, not '{}'", kPatienceVariable, text);
  return seconds;
}

double wait_for_arrival(double patience) {
  return std::max(kLeastWaitForArrival, kPatiencesForArrival * patience);
}

std::chrono::milliseconds in_milliseconds(double seconds) {
  return std::chrono::milliseconds(std::llround(1000 * seconds));
}

std::string card_key(size_t worker) { return fmt::format("card/{}", worker); }
std::string pulse_key(size_t worker) { return fmt::format("pulse/{}", worker); }

Json card_of(KeyStore& store, size_t worker) {
  const std::optional<std::string> card = store.get(card_key(worker));
  return card ? parse_json(*card, "a worker's card") : Json();
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

Vigil::Vigil(const Launch& launch, Abandon abandon)
    : launch_(launch),
      abandon_(std::move(abandon)),
      patience_(read_patience()),
      period_(std::min(kLongestPeriod, patience_ / 20)),
      store_(launch.connect(wait_for_arrival(patience_))) {
  store_->set(card_key(launch.number),
              compact_json(Json::Object{
                  {"host", host_name()}, {"node", launch.node}, {"process", getpid()}}));
  // When a worker dies, torchrun sends this to the others of its node. They know best who it was.
  struct sigaction action {};
  action.sa_handler = [](int /*number*/) { is_terminated = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  guard_.emplace(in_milliseconds(kGuardPeriod), [this] { guard(); });
  pulse_.emplace(in_milliseconds(period_), [this] { beat(); });
}

std::string Vigil::name_of(size_t worker) {
  const std::string host =
      worker == launch_.number ? host_name() : card_of(*store_, worker)["host"].text();
  return fmt::format("worker {}{}{}", worker, host.empty() ? "" : " on ", host);
}

std::optional<std::string> Vigil::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

void Vigil::note(const std::string& trouble) {
  const std::scoped_lock lock(mutex_);
  if (!trouble_) trouble_ = trouble;
}

void Vigil::raise(const std::string& trouble) {
  try {
    const std::optional<std::string> earlier = store_->get(kTroubleKey);
    if (!earlier) store_->set(kTroubleKey, trouble);
    note(earlier.value_or(trouble));
  } catch (const Error&) {
    note(trouble);
  }
}

void Vigil::note_lost_store(std::string_view cause) {
  note(fmt::format(
      "the node at {}, where the workers meet and as a rule worker 0 runs, was lost: {}",
      launch_.address, cause));
}

void Vigil::linger() const { std::this_thread::sleep_for(in_milliseconds(3 * period_)); }

void Vigil::beat() {
  if (trouble()) return;
  try {
    store_->set(pulse_key(launch_.number), std::to_string(++beats_));
    if (const std::optional<std::string> told = store_->get(kTroubleKey)) note(*told);
    if (is_terminated) raise(explain_signal());
    feel_next();
  } catch (const Error& error) {
    note_lost_store(error.what());
  }
  ticks_since_beat_ = 0;
}

void Vigil::feel_next() {
  const size_t next = (launch_.number + 1) % launch_.count;
  const std::optional<std::string> pulse = store_->get(pulse_key(next));
  silent_beats_ = pulse == std::exchange(next_pulse_, pulse) ? silent_beats_ + 1 : 0;
  const double silence = static_cast<double>(silent_beats_) * period_;
  if (silence < patience_) return;
  if (!card_of(*store_, next).is_null()) {
    raise(fmt::format("{} was lost: it has given no sign of life for {} seconds", name_of(next),
                      patience_));
  } else if (silence >= wait_for_arrival(patience_)) {
    raise(fmt::format("{} was lost: it has not joined the others in {} seconds", name_of(next),
                      wait_for_arrival(patience_)));
  }
}

std::string Vigil::explain_signal() {
  // With torchrun's --virtual-local-rank, each takes itself for the first of its node.
  const size_t first = launch_.number - std::min(launch_.number, launch_.local_count - 1);
  for (size_t worker = first; worker < launch_.number + launch_.local_count; ++worker) {
    const Json card = card_of(*store_, worker);
    if (card["node"] != Json(launch_.node)) continue;
    const int64_t* process = card["process"].integer();
    if (process != nullptr && kill(static_cast<pid_t>(*process), 0) != 0 && errno == ESRCH)
      return fmt::format("{} was lost: its process has died", name_of(worker));
  }
  return fmt::format("{} was lost: it was stopped with SIGTERM", name_of(launch_.number));
}

void Vigil::guard() {
  if (static_cast<double>(++ticks_since_beat_) * kGuardPeriod > patience_ + period_)
    note_lost_store(fmt::format("it has not answered for {} seconds", patience_));
  const std::optional<std::string> known = trouble();
  if (known && ++ticks_in_trouble_ >= kTicksToNotice) abandon_(*known);
}

}  // namespace tensorprobe
