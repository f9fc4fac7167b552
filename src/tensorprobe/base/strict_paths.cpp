#include "tensorprobe/base/strict_paths.h"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostWarnings = 5;

struct State {
  std::atomic<int> holders = 0;
  std::mutex mutex;
  std::set<Path> warned;
};

State& state() {
  static State one;
  return one;
}

void warn_of_group(const Path& path) {
  const std::scoped_lock lock(state().mutex);
  if (state().warned.size() < kMostWarnings && state().warned.insert(path).second) {
    warn(fmt::format("warning: {} is group-writable", path.string()));
  }
}

void check_part(const Path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  const auto refuse = [&](std::string_view cause) {
    fail("{}: refused by --strict-paths: {}", path.string(), cause);
  };
  if (S_ISLNK(status.st_mode)) refuse("it is a symbolic link");
  const bool is_folder = S_ISDIR(status.st_mode);
  if (status.st_uid != geteuid() && !(is_folder && status.st_uid == 0)) {
    refuse(fmt::format("it belongs to another user, with id {}", status.st_uid));
  }
  // In a sticky folder, such as /tmp, nobody can replace what is not theirs.
  if (is_folder && (status.st_mode & S_ISVTX) != 0) return;
  if ((status.st_mode & S_IWOTH) != 0) refuse("others can write to it");
  if ((status.st_mode & S_IWGRP) != 0) warn_of_group(path);
}

}  // namespace

StrictPaths::StrictPaths() {
  ++state().holders;
  if (geteuid() == 0) warn("warning: running as root");
}

StrictPaths::~StrictPaths() {
  const std::scoped_lock lock(state().mutex);
  state().warned.clear();
  --state().holders;
}

void check_path(const Path& path) {
  if (state().holders == 0) return;
  Path walked;
  for (const Path& part : path) {
    if (!part.empty()) check_part(walked /= part);
  }
}

}  // namespace tensorprobe
