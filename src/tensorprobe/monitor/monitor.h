#pragma once

#include "tensorprobe/monitor/config_file.h"
#include "tensorprobe/monitor/detector.h"
#include "tensorprobe/monitor/meeting.h"
#include "tensorprobe/monitor/outputs.h"
#include "tensorprobe/monitor/replicas.h"
#include "tensorprobe/monitor/samples.h"
#include "tensorprobe/monitor/side_files.h"

namespace tensorprobe::monitor {

// One rank's monitor, as far as it is the same for every framework. It says which steps are due,
// takes their samples, and at the end of each merges, judges, alerts and writes. Once it has been
// made, a failure to write or to reach the other ranks only gets a warning.
class Monitor {
 public:
  explicit Monitor(ConfigFile file);

  // `store` is null for a process that is alone.
  void begin(Place place, int64_t first_step, std::unique_ptr<Store> store);

  const MonitorConfig& config() const { return config_; }
  // Rises with each change of the config.
  int64_t edition() const { return edition_; }
  // It holds from the next step on, or at once if nothing has been taken in this one.
  void override_key(const std::string& key, const Json& value);

  int64_t step() const { return step_.number; }
  // A rank that does not write still has shards and replicas to tell of.
  bool writes() const { return config_.ranks.contains(place_.rank); }
  bool is_due() const;

  uint32_t series(Kind kind, int64_t chunk, std::string name);
  const Catalog& catalog() const { return catalog_; }
  const GaugePtr& gauge(Kind kind) const { return gauges_[static_cast<size_t>(kind)]; }
  // For a tensor that the program asks about. No ops means those of the config.
  GaugePtr ad_hoc_gauge(const Json& ops);

  bool has_samples() const { return !samples_.is_empty(); }
  void add(Sample sample);
  void add_to_probe(const std::string& name, const View& gradient);
  void add_stack(std::string module, std::string stack);

  // Those of this step so far, or if it has none, those of the last. All measures must be done.
  std::vector<Point> latest_points();
  // All measures must be done. True if the next step is to be recorded in full.
  bool end_step(bool is_skipped);
  // Writes a step that never ended. Other ranks are told unless the process is ending.
  void close(bool is_exit);

  void warn_once(const std::string& message);

 private:
  template <typename Work>
  void attempt(std::string_view what, Work work);
  void take_config();
  bool conclude();
  Reply confer();
  std::vector<Anomaly> judge(Reply reply);
  Meeting::Mail answer(const Meeting::Mail& mail);
  bool alert(const std::vector<Anomaly>& anomalies);
  bool agree_to_record(bool is_wanted);
  void write(const std::vector<Anomaly>& anomalies);

  ConfigFile file_;
  MonitorConfig config_;
  bool is_stale_ = false;
  int64_t edition_ = 0;
  std::array<GaugePtr, kKindCount> gauges_;

  Place place_;
  Step step_;
  int64_t first_due_ = 0;
  int64_t collected_ = 0;
  int64_t recorded_ = 0;

  Catalog catalog_;
  Samples samples_{catalog_};
  std::vector<std::pair<std::string, std::string>> stacks_;
  std::unique_ptr<Meeting> meeting_;
  Replicas replicas_;
  std::unique_ptr<Detector> detector_;
  Episodes episodes_{1};
  std::unique_ptr<Outputs> outputs_;
  ProbeFiles probe_files_;
  std::set<std::string> warned_;
};

}  // namespace tensorprobe::monitor
