#pragma once

#include <memory>
#include <string_view>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// A buffered new file that a thread flushes five times a second, so that what was written outlives
// a process that hangs and is then killed. A shared mapping would need no thread, but a full disk
// would then be a SIGBUS. Destruction drops what was not flushed, and is safe in a forked child.
class PromptFile {
 public:
  explicit PromptFile(const Path& path);
  PromptFile(const PromptFile&) = delete;
  PromptFile& operator=(const PromptFile&) = delete;
  ~PromptFile();

  // After a failure, what was written earlier is still buffered, and either may be tried again.
  void write(std::string_view bytes);
  void flush();

  uint64_t size() const { return size_; }
  const Path& path() const { return path_; }

 private:
  struct Shared;

  Path path_;
  uint64_t size_ = 0;
  int process_;
  Shared* shared_;  // Owned, except that a forked child must leave it alone.
};

}  // namespace tensorprobe
