#include "tensorprobe/monitor/monitor.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/monitor/shards.h"

namespace tensorprobe::monitor {
namespace {

constexpr size_t kMostSamples = size_t{1} << 20;
constexpr size_t kMostWarnings = 100;
// One for the figures, and one to agree on a recording.
constexpr int64_t kRoundsPerStep = 2;
// In seconds. Replicas can be compared in a later step, but shards cannot.
constexpr double kPatience = 3;
constexpr double kPatienceForShards = 15;

}  // namespace

Monitor::Monitor(ConfigFile file) : file_(std::move(file)) { take_config(); }

template <typename Work>
void Monitor::attempt(std::string_view what, Work work) {
  const auto complain = [&](const std::exception& error) {
    if (warned_.emplace(what).second)
      warn(fmt::format("the monitor could not {}: {}", what, error.what()));
  };
  try {
    work();
  } catch (const Error& error) {
    complain(error);
  } catch (const std::filesystem::filesystem_error& error) {
    complain(error);
  }
}

void Monitor::warn_once(const std::string& message) {
  if (warned_.size() < kMostWarnings && warned_.insert(message).second) warn(message);
}

void Monitor::take_config() {
  config_ = file_.config();
  is_stale_ = false;
  ++edition_;
  for (const std::string& warning : config_.warnings) warn_once(warning);
  if (!config_.collects_anything()) {
    warn_once(fmt::format(R"({}: nothing is switched on; try "{}": true)", file_.origin(),
                          config_.dialect == Dialect::kSecond ? "enabled" : "wg_distribution"));
  }
  for (size_t at = 0; at < kKindCount; ++at) {
    const auto kind = static_cast<Kind>(at);
    std::span<const double> histogram;
    if (kind == Kind::kAdamUpdate || kind == Kind::kAdamRatio) histogram = kAdamBounds;
    if (config_.dialect == Dialect::kProbe && config_.probe.level == 2)
      histogram = config_.probe.bounds;
    gauges_[at] = std::make_shared<Gauge>(config_.ops_of(kind), config_.eps, histogram);
  }
}

void Monitor::override_key(const std::string& key, const Json& value) {
  file_.override_key(key, value);
  is_stale_ = true;
  if (samples_.is_empty()) take_config();
}

void Monitor::begin(Place place, int64_t first_step, std::unique_ptr<Store> store) {
  place_ = place;
  step_ = {.number = first_step, .rank = place.rank};
  first_due_ = file_.is_watched() ? first_step : config_.start_step;
  detector_ = std::make_unique<Detector>(catalog_, place.pipeline_stage);
  episodes_ = Episodes(config_.interval);
  outputs_ = std::make_unique<Outputs>(catalog_, place);
  if (config_.ranks.count_below(std::max(place.world_size, place.rank + 1)) == 0) {
    warn_once(fmt::format("{}: nothing will be written, since the job has no rank {}",
                          file_.origin(), config_.ranks.text()));
  }
  if (!store || config_.dialect == Dialect::kProbe) return;
  attempt("reach the other ranks",
          [&] { meeting_ = std::make_unique<Meeting>(std::move(store), place); });
}

bool Monitor::is_due() const {
  if (!detector_ || (file_.is_watched() && !config_.is_switched_on)) return false;
  const int64_t step = step_.number;
  return (writes() || meeting_) && collected_ < config_.times && step >= first_due_ &&
         (step - first_due_) % config_.interval == 0 && step < config_.stop_step &&
         config_.steps.contains(step);
}

uint32_t Monitor::series(Kind kind, int64_t chunk, std::string name) {
  return catalog_.series.number_of({kind, chunk, std::move(name)});
}

GaugePtr Monitor::ad_hoc_gauge(const Json& ops) {
  if (ops.items().empty()) return gauge(Kind::kAdHoc);
  const MonitorConfig own = first_config({Json::Object{{"ops", ops}}, "adhoc_check"}, "api");
  for (const std::string& warning : own.warnings) warn_once(warning);
  std::vector<Figure>& columns =
      config_.ops_of_kind.try_emplace(Kind::kAdHoc, config_.ops).first->second;
  for (const Figure op : own.ops) {
    if (std::ranges::count(columns, op) == 0) columns.push_back(op);
  }
  return std::make_shared<Gauge>(own.ops, config_.eps);
}

void Monitor::add(Sample sample) {
  if (samples_.size() < kMostSamples) return samples_.add(std::move(sample));
  warn_once("the monitor's step does not end: is its optimizer the one that steps?");
}

void Monitor::add_to_probe(const std::string& name, const View& gradient) {
  attempt("write", [&] { probe_files_.add(config_, step_, name, gradient); });
}

void Monitor::add_stack(std::string module, std::string stack) {
  stacks_.emplace_back(std::move(module), std::move(stack));
}

std::vector<Point> Monitor::latest_points() {
  return samples_.is_empty() ? step_.points : samples_.points();
}

Meeting::Mail Monitor::answer(const Meeting::Mail& mail) {
  std::map<int64_t, Letter> letters;
  for (const auto& [rank, bytes] : mail) letters[rank] = decode_letter(bytes);
  std::map<int64_t, Reply> replies;
  merge_shards(letters, replies);
  const auto writer = std::ranges::find_if(letters, [](auto& one) { return one.second.writes; });
  for (Anomaly& anomaly :
       replicas_.judge(step_.number, letters, config_.rules[Rule::kDrift].threshold)) {
    const bool is_own = letters.at(anomaly.rank).writes || writer == letters.end();
    const int64_t reader = is_own ? anomaly.rank : writer->first;
    replies[reader].anomalies.push_back(std::move(anomaly));
  }
  Meeting::Mail answers;
  for (const auto& entry : letters) answers[entry.first] = encode(replies[entry.first]);
  return answers;
}

Reply Monitor::confer() {
  const bool wants_prints = meeting_ && config_.rules[Rule::kDrift].is_on && !step_.is_skipped;
  Letter letter = samples_.compare(step_.points, wants_prints);
  letter.place = place_;
  letter.writes = writes();
  const bool has_shards =
      std::ranges::any_of(letter.holdings, [](auto& one) { return !one.splits.empty(); });
  const double patience = has_shards ? kPatienceForShards : kPatience;
  Reply reply;
  if (meeting_) {
    attempt("reach the other ranks", [&] {
      // After a failure the ranks could no longer agree on who has read what.
      std::unique_ptr<Meeting> meeting = std::move(meeting_);
      const auto bytes = meeting->hold(kRoundsPerStep * step_.number, patience, encode(letter),
                                       [&](const Meeting::Mail& mail) { return answer(mail); });
      if (bytes) reply = decode_reply(*bytes);
      meeting_ = std::move(meeting);
    });
  }
  const size_t shards = samples_.make_whole(step_.points, reply.wholes);
  if (shards > 0 && writes() && config_.dialect != Dialect::kProbe) {
    warn_once(fmt::format(
        "rank {} has figures of its own shards alone, since a rank with others was not monitoring",
        place_.rank));
  }
  return reply;
}

bool Monitor::alert(const std::vector<Anomaly>& anomalies) {
  bool has_news = false;
  for (const Anomaly& anomaly : anomalies) {
    if (!episodes_.add(anomaly)) continue;
    has_news = true;
    warn(fmt::format("{} at step {}, rank {}: {}", kind_of(anomaly.rule), anomaly.step,
                     anomaly.rank, anomaly.message));
  }
  return has_news;
}

bool Monitor::agree_to_record(bool is_wanted) {
  if (config_.recording_task.empty() || recorded_ >= config_.recordings) return false;
  const auto answer_all = [](Meeting::Mail mail) {
    const bool is_any = std::ranges::any_of(mail, [](auto& one) { return !one.second.empty(); });
    for (auto& entry : mail) entry.second = is_any ? "yes" : "";
    return mail;
  };
  attempt("reach the other ranks", [&] {
    if (!meeting_) return;
    is_wanted |= meeting_->hold(kRoundsPerStep * step_.number + 1, kPatience,
                                is_wanted ? "yes" : "", answer_all) == "yes";
  });
  recorded_ += is_wanted ? 1 : 0;
  return is_wanted;
}

void Monitor::write(const std::vector<Anomaly>& anomalies) {
  if (config_.dialect == Dialect::kProbe)
    return probe_files_.write_summary(config_, step_, catalog_);
  outputs_->write(config_, step_, anomalies);
  if (!stacks_.empty()) write_stacks(outputs_->folder(config_), std::exchange(stacks_, {}));
  if (config_.structure) {
    warn(fmt::format("the model's structure is in {}",
                     write_structure(config_, step_, catalog_).string()));
  }
}

std::vector<Anomaly> Monitor::judge(Reply reply) {
  std::map<Series, int64_t> holders;  // Of the first shard that is not finite.
  for (const Part& whole : reply.wholes) {
    if (!whole.non_finite.empty())
      holders[catalog_.series[step_.points[whole.position].series]] = whole.non_finite.front();
  }
  // Only of a gradient is it news that there is none.
  std::erase_if(step_.points, [&](const Point& point) {
    return point.figures.empty() && catalog_.series[point.series].kind != Kind::kReduced;
  });
  for (Anomaly& anomaly : detector_->judge(step_, config_.rules)) {
    if (anomaly.rule == Rule::kNonFinite && holders.contains(anomaly.series))
      anomaly.rank = holders[anomaly.series];
    reply.anomalies.push_back(std::move(anomaly));
  }
  std::ranges::sort(reply.anomalies, precedes);
  return std::move(reply.anomalies);
}

// True if it has raised an alert.
bool Monitor::conclude() {
  step_.points = samples_.points();
  Reply reply = confer();
  samples_.clear();
  if (!writes()) return false;
  const std::vector<Anomaly> anomalies = judge(std::move(reply));
  attempt("write", [&] { write(anomalies); });
  return alert(anomalies);
}

bool Monitor::end_step(bool is_skipped) {
  bool records = false;
  const bool was_due = is_due();
  if (was_due) {
    step_.is_skipped = is_skipped;
    records = agree_to_record(conclude());
    ++collected_;
    const auto is_activation = [&](const Point& point) {
      return catalog_.series[point.series].kind == Kind::kActivation;
    };
    if (config_.activations && writes() && std::ranges::none_of(step_.points, is_activation))
      warn_once(
          "the monitor saw no activation in a step: is the model in evaluation mode, or compiled?");
  }
  samples_.clear();
  if (meeting_ && file_.is_watched()) {
    // The ranks may see an edit of the file in different steps.
    attempt("reach the other ranks", [&] { meeting_->pass(kRoundsPerStep * step_.number + 1); });
  }
  ++step_.number;
  if (file_.is_watched() && was_due && collected_ == config_.times && place_.rank == 0)
    attempt("switch itself off", [&] { file_.switch_off(); });
  if (file_.refresh()) {
    is_stale_ = true;
    // Ranks that see the edit in different steps must still come to monitor the same ones.
    first_due_ = meeting_ ? 0 : step_.number;
    collected_ = 0;
  }
  if (is_stale_) take_config();
  return records;
}

void Monitor::close(bool is_exit) {
  if (std::unique_ptr<Meeting> meeting = std::move(meeting_)) {
    attempt("reach the other ranks", [&] {
      if (!is_exit) meeting->pass(INT64_MAX);
      meeting->linger();
    });
  }
  step_.is_skipped = false;
  if (!samples_.is_empty() && is_due()) conclude();
  detector_.reset();
  outputs_.reset();
}

}  // namespace tensorprobe::monitor
