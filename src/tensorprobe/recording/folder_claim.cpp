#include "tensorprobe/recording/folder_claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe {
namespace {

Descriptor open_folder(const Path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// A file system without locks says neither way, and counts as free.
bool is_held(const Path& path) {
  const Descriptor folder = open_folder(path);
  return folder && flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

Descriptor lock(const Path& path) {
  Descriptor folder = open_folder(path);
  while (folder && flock(folder.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return folder;
}

std::vector<Path> folders_named(const Path& root, std::string_view name) {
  std::vector<Path> found;
  if (!path_exists(root)) return found;
  for (const NumberedFolder& step : numbered_folders(root, "step")) {
    if (path_exists(step.path / name)) found.push_back(step.path / name);
  }
  return found;
}

}  // namespace

std::string move_earlier_run(const Path& root, std::string_view name) {
  const std::vector<Path> folders = folders_named(root, name);
  if (folders.empty()) return {};
  Path shelf;
  for (int number = 1; shelf.empty() || !folders_named(shelf, name).empty(); ++number) {
    shelf = root / "previous" / std::to_string(number);
  }
  for (const Path& folder : folders) {
    const Path step = shelf / folder.parent_path().filename();
    make_folders(step);
    std::error_code error;
    std::filesystem::rename(folder, step / name, error);
    if (error) fail("{}: cannot move the earlier run aside: {}", folder.string(), error.message());
    rmdir(folder.parent_path().c_str());  // Succeeds only if no other rank is in it.
  }
  return fmt::format("moved the earlier recording of {} to {}", name, shelf.string());
}

FolderClaim::FolderClaim(Path root, int64_t rank, int64_t first_step)
    : root_(std::move(root)), rank_(rank), name_(fmt::format("rank{}", rank)) {
  make_folders(root_);
  const Descriptor one_claim_at_a_time = lock(root_);
  if (std::ranges::any_of(folders_named(root_, name_), is_held)) {
    name_ = fmt::format("proc{}", getpid());
    notice_ = fmt::format("another process is recording rank {} in {}; this one writes {}. ", rank,
                          root_.string(), name_);
  }
  notice_ += move_earlier_run(root_, name_);
  lock_ = lock(folder(first_step));
}

Path FolderClaim::folder(int64_t step) const {
  Path path = root_ / fmt::format("step{}", step) / name_;
  make_folders(path);
  return path;
}

}  // namespace tensorprobe
