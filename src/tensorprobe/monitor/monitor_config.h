#pragma once

#include "tensorprobe/capture/config.h"
#include "tensorprobe/monitor/anomaly.h"

namespace tensorprobe::monitor {

// Whose config it is, which also decides the names and the layout of the CSV files.
enum class Dialect : uint8_t { kFirst, kSecond, kProbe };

struct GradientProbeOptions {
  int level = 1;
  std::vector<double> bounds{-1, 0, 1};
};

// docs/monitor.md says what each setting means.
struct MonitorConfig {
  Dialect dialect = Dialect::kFirst;
  Path output = "monitor_output";

  std::vector<std::string> targets;
  bool all_modules = false;
  bool activations = false;
  bool activation_gradients = false;
  bool weight_gradients = false;
  bool each_micro_step = false;
  bool moments = false;
  bool parameters = false;
  bool direction = false;
  bool adam_updates = false;
  bool communication = false;
  bool communication_inputs = false;
  bool communication_log = false;
  std::vector<std::string> communication_lines;
  std::map<Kind, std::vector<std::string>> features;
  std::string query_order = "s,b,h,d";
  bool structure = false;
  bool stacks = false;

  std::vector<Figure> ops{Figure::kNorm};
  std::map<Kind, std::vector<Figure>> ops_of_kind;
  double eps = 1e-8;

  bool is_switched_on = false;  // It counts only for a file that is watched.
  int64_t start_step = 0;
  int64_t stop_step = kNoLimit;
  int64_t interval = 1;
  int64_t times = kNoLimit;
  IndexSet steps;
  IndexSet ranks;
  int64_t micro_steps = 0;              // 0 where the program says.
  std::optional<bool> steps_by_itself;  // Whether the optimizer ends the steps.

  bool writes_database = true;
  bool writes_csv = false;
  bool writes_events = false;
  std::optional<int> digits = 6;
  int64_t steps_per_file = 1;
  std::vector<std::string> resumed_times;
  bool squashes_names = false;

  Rules rules;
  bool dumps_anomalies = false;
  std::string recording_task;  // Of the step after an anomaly; empty for none.
  int64_t recordings = 1;

  GradientProbeOptions probe;

  std::vector<std::string> warnings;

  bool collects_anything() const;
  const std::vector<Figure>& ops_of(Kind kind) const;
};

// These throw on a value that cannot be used. `default_format` holds where the file names none.
MonitorConfig first_config(const Settings& file, std::string_view default_format);
MonitorConfig second_config(const Settings& file, std::string_view default_format);
// Nothing unless the debugger's task is grad_probe. The members of `arguments` override the file's.
std::optional<MonitorConfig> probe_config(const std::optional<Settings>& file,
                                          const Settings& arguments);

}  // namespace tensorprobe::monitor
