#pragma once

#include "tensorprobe/base/file_stamp.h"
#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// A monitor's config, as its file and the program's overrides have it. With DYNAMIC_MONITOR=True in
// the environment, the file is watched.
class ConfigFile {
 public:
  // Throws on a value that cannot be used.
  ConfigFile(const Path& path, Dialect dialect, std::string default_format);
  // One that never changes.
  explicit ConfigFile(MonitorConfig config) : config_(std::move(config)) {}

  const MonitorConfig& config() const { return config_; }
  std::string origin() const { return path_.empty() ? "grad_probe" : path_.string(); }
  bool is_watched() const { return is_watched_; }

  // Throws, and changes nothing, if the value cannot be used.
  void override_key(const std::string& key, const Json& value);

  // Rereads a watched file, and says whether its settings have changed. A file that cannot be used
  // gets a warning, and changes nothing.
  bool refresh();

  // Sets "dynamic_on" to false in the file, and leaves all else as it was typed.
  void switch_off();

 private:
  MonitorConfig parse(const Json& values, const Json::Object& overrides) const;

  Path path_;
  std::string default_format_;
  bool is_watched_ = false;
  FileStamp stamp_;
  Json values_;
  Json::Object overrides_;
  MonitorConfig config_;
};

}  // namespace tensorprobe::monitor
