#include "tensorprobe/monitor/rank_folder.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

#include <random>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"

namespace tensorprobe::monitor {
namespace {

constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
constexpr std::string_view kTimePattern = "Dec25_13-14-57";

// Not from a generator that the job may have seeded.
std::string random_suffix() { return fmt::format("-{:08x}", std::random_device()()); }

std::optional<Path> resumed_folder(const MonitorConfig& config, int64_t rank) {
  const auto time_at = [&](size_t at) {
    const std::optional<int64_t> time = parse_folder_time(config.resumed_times[at]);
    if (!time) {
      fail(R"("append_output": "{}" is not a time such as "{}")", config.resumed_times[at],
           kTimePattern);
    }
    return *time;
  };
  const int64_t first = time_at(0);
  const int64_t last = time_at(1);
  std::map<std::pair<bool, int64_t>, Path> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(config.output, error)) {
    const std::optional<FolderName> name = parse_folder_name(entry.path().filename().string());
    if (name && name->dialect == Dialect::kFirst && name->rank == rank &&
        is_between(name->time, first, last)) {
      found[{name->time < first, name->time}] = entry.path();
    }
  }
  return found.empty() ? std::nullopt : std::optional(found.rbegin()->second);
}

}  // namespace

std::optional<int64_t> parse_folder_time(std::string_view text) {
  const size_t month = kMonths.find(text.substr(0, 3));
  if (text.size() != kTimePattern.size() || month > kMonths.size() || month % 3 != 0)
    return std::nullopt;
  auto time = static_cast<int64_t>(month / 3);
  for (size_t at = 3; const int units : {31, 24, 60, 60}) {
    const std::optional<int64_t> part = parse_index(text.substr(at, 2));
    if (!part || text.substr(at + 2, 1) != kTimePattern.substr(at + 2, 1)) return std::nullopt;
    time = time * units + *part;
    at += 3;
  }
  return time;
}

bool is_between(int64_t time, int64_t first, int64_t last) {
  return first <= last ? first <= time && time <= last : first <= time || time <= last;
}

std::optional<FolderName> parse_folder_name(std::string_view name) {
  FolderName parsed{.dialect = Dialect::kProbe};
  if (const auto time = parse_folder_time(name.substr(0, kTimePattern.size()))) {
    parsed = {.time = *time};
    name.remove_prefix(std::min(name.size(), kTimePattern.size() + 1));
  }
  if (!name.starts_with("rank")) return std::nullopt;
  name.remove_prefix(4);
  if (name.starts_with('_')) {
    parsed.dialect = Dialect::kSecond;
    name.remove_prefix(1);
  }
  const std::string_view digits = name.substr(0, name.find('-'));
  // msprobe leaves the number out in a process that has no group.
  const std::optional<int64_t> rank = digits.empty() ? 0 : parse_index(digits);
  if (!rank) return std::nullopt;
  parsed.rank = *rank;
  return parsed;
}

void set_aside(const Path& root, const Path& part) {
  if (!path_exists(root / part)) return;
  Path goal;
  for (int number = 1; goal.empty() || path_exists(goal); ++number)
    goal = root / kEarlierRuns / std::to_string(number) / part;
  make_folders(goal.parent_path());
  std::error_code error;
  std::filesystem::rename(root / part, goal, error);
  if (error) fail("{}: cannot move it aside: {}", (root / part).string(), error.message());
}

// The lock ends with the process, however that ends. Some file systems have no locks.
bool RankFolder::claim(const Path& path) {
  make_folders(path);
  path_ = path;
  lock_ = Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

RankFolder::RankFolder(const MonitorConfig& config, int64_t rank) {
  if (config.dialect == Dialect::kFirst) {
    if (!config.resumed_times.empty()) {
      const std::optional<Path> resumed = resumed_folder(config, rank);
      if (resumed && claim(*resumed)) return;
      warn(fmt::format("{}: rank {} has no free folder from {} to {}, so it begins a new one",
                       config.output.string(), rank, config.resumed_times[0],
                       config.resumed_times[1]));
    }
    claim(config.output / fmt::format("{:%b%d_%H-%M-%S}-rank{}{}",
                                      fmt::localtime(std::time(nullptr)), rank, random_suffix()));
    return;
  }
  const std::string name =
      fmt::format("rank{}{}", config.dialect == Dialect::kSecond ? "_" : "", rank);
  std::error_code error;
  if (!claim(config.output / name)) {
    claim(config.output / (name + random_suffix()));
  } else if (!std::filesystem::is_empty(path_, error)) {
    set_aside(config.output, name);
    claim(config.output / name);
  }
}

}  // namespace tensorprobe::monitor
