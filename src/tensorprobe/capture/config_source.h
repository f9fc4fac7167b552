#pragma once

#include "tensorprobe/base/file_stamp.h"
#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// A config file and the arguments that override it. A file that has "dump_enable" is watched.
class ConfigSource {
 public:
  // Throws on a value that cannot be used.
  ConfigSource(const std::optional<Path>& file, Settings arguments);

  const Config& config() const { return config_; }

  // From now on, whatever the file says.
  void set_dump_path(const Path& path);

  // Rereads a watched file if it has changed, and says whether it had. A key that was removed keeps
  // its last value. A file that cannot be used turns recording off, with a warning in the config.
  bool refresh();

 private:
  Path path_;
  FileStamp stamp_;
  std::optional<Settings> file_;
  Settings arguments_;
  Config config_;
};

}  // namespace tensorprobe
