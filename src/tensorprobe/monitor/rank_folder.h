#pragma once

// The folder that one rank of a monitored run writes into.

#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// Where the files of an earlier run go when a later one needs their names.
inline constexpr std::string_view kEarlierRuns = "previous";

// A time such as "Dec25_13-14-57", in seconds of a year whose months have 31 days.
std::optional<int64_t> parse_folder_time(std::string_view text);
// A range whose first time is later than its last runs over the end of the year.
bool is_between(int64_t time, int64_t first, int64_t last);

struct FolderName {
  Dialect dialect = Dialect::kFirst;
  int64_t rank = 0;
  int64_t time = 0;  // Only the first dialect has one.
};
std::optional<FolderName> parse_folder_name(std::string_view name);

// Moves `root`/`part`, if it exists, to `root`/previous/<n>/`part`.
void set_aside(const Path& root, const Path& part);

// A folder that no other live process writes into.
class RankFolder {
 public:
  RankFolder(const MonitorConfig& config, int64_t rank);

  const Path& path() const { return path_; }

 private:
  bool claim(const Path& path);

  Path path_;
  Descriptor lock_;
};

}  // namespace tensorprobe::monitor
