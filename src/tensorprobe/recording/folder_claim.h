#pragma once

#include <cstdint>
#include <string>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// Moves the folders step<N>/<name> of `root`, if there are any, to previous/<n>/. Returns what the
// user should be told, or nothing.
std::string move_earlier_run(const Path& root, std::string_view name);

// A process's exclusive right to the folders step<N>/rank<R> of a dump root, held as a lock on the
// first of them that it creates. The lock ends with the process, however that ends.
//
// If a live process holds them, this one writes step<N>/proc<pid> instead. If a dead one left them,
// they are moved to previous/<n>/, so that an old run is neither destroyed nor mixed with the new.
class FolderClaim {
 public:
  FolderClaim(Path root, int64_t rank, int64_t first_step);

  // Creates the folder.
  Path folder(int64_t step) const;

  const Path& root() const { return root_; }
  int64_t rank() const { return rank_; }

  // What the user should be told about this claim, or nothing.
  const std::string& notice() const { return notice_; }

 private:
  Path root_;
  int64_t rank_;
  std::string name_;
  std::string notice_;
  Descriptor lock_;
};

}  // namespace tensorprobe
