#pragma once

// The folder into which MindSpore's dumper writes for one rank.

#include <set>

#include "tensorprobe/capture/dumper/dumper_settings.h"

namespace tensorprobe {

class DumperOutput {
 public:
  // Moves an earlier run aside, and writes the dumper's settings.
  DumperOutput(DumperSettings settings, const DumperHost& host, int64_t rank);
  DumperOutput(const DumperOutput&) = delete;
  DumperOutput& operator=(const DumperOutput&) = delete;

  const DumperSettings& settings() const { return settings_; }
  const Path& settings_file() const { return settings_file_; }

  // Does what the dumper could not, to what it has written of a step, or of every step: works out
  // the statistics, and deletes the tensors that the task does not keep.
  void reduce(std::optional<int64_t> step);

  // Deletes all kernels that have been dumped.
  void discard();

  bool has_kernels() const;
  void close();

 private:
  std::vector<Path> step_folders(std::optional<int64_t> step) const;
  void keep_listed(const std::vector<Path>& folders);
  void keep_overflows(const Path& folder);
  void reduce_folder(const Path& folder);

  DumperSettings settings_;
  bool reduces_;
  Path folder_;
  Path settings_file_;
  Path link_;                 // To the dump path, if the dumper refuses its name.
  std::set<Path> kept_;       // Files that are not to be deleted.
  std::set<Path> summed_up_;  // Those of them that have their rows.
  int64_t overflows_ = 0;
};

}  // namespace tensorprobe
