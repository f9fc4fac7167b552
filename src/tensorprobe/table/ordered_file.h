#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// A file of numbered sections, which threads write in any order. The section whose turn it is goes
// straight to the file. The others wait in memory, and beyond `most_held` bytes on disk.
class OrderedFile {
 public:
  explicit OrderedFile(const Path& path, size_t most_held = size_t{64} << 20);

  // Before any section.
  void write_head(std::string_view bytes) { file_.write(bytes); }

  // Sections count from 0. One thread at a time works on each.
  void write(size_t section, std::string_view bytes);
  void close(size_t section);

  // Once all threads are done. Numbers may have been left out.
  void commit();

 private:
  struct Chunk {
    std::string bytes;  // Empty if they are on disk.
    uint64_t position = 0;
    uint64_t size = 0;
  };
  struct Section {
    std::vector<Chunk> chunks;
    bool is_closed = false;
  };

  void write_waiting(size_t section, std::unique_lock<std::mutex>& lock);

  Path path_;
  size_t most_held_;
  AtomicFile file_;  // Only the thread whose turn it is uses it, so it needs no lock.
  std::mutex mutex_;
  size_t turn_ = 0;
  size_t held_ = 0;
  std::map<size_t, Section> waiting_;
  std::optional<AtomicFile> overflow_;
};

}  // namespace tensorprobe
