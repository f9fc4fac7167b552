#pragma once

// Gathers one process's set-up. All text passes through Secrets on its way in.

#include "tensorprobe/base/files.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/snapshot.h"

namespace tensorprobe::setup {

class SnapshotTaker {
 public:
  static constexpr const char* kUsualName = "config_check_pack.zip";

  // It takes the environment. A path that does not end in .zip is a folder. `batch_limit` is 0
  // without a model.
  SnapshotTaker(const Path& path, int64_t batch_limit);

  void take_environment();

  // With `applies_exports` a script's variables count as set, since it is yet to be run.
  void add_file(const Path& path, bool applies_exports);

  void set_settings(Item item, const Json& tree);
  void set_random_calls(std::vector<RandomCalls> calls);

  // Each of the three after it adds to the step that it has begun.
  void begin_step(Item item);
  void add_tensor(Item item, const std::string& name, const View& view);
  void add_unread(Item item, const std::string& name, const std::string& reason);
  void add_text(Item item, const std::string& name, const std::string& text);

  // Something that was not recorded, and that keeps a comparison from passing.
  void add_problem(const std::string& problem);

  void save(int64_t rank, int64_t rank_count);
  const Path& path() const { return path_; }
  const Process& process() const { return process_; }

 private:
  void add(Item item, Held held);

  Path path_;
  Secrets secrets_;
  Process process_;
  bool has_saved_ = false;
};

}  // namespace tensorprobe::setup
