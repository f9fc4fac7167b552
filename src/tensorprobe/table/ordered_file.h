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
  void write_head(std::string_view bytes);

  // Sections count from 0. One thread at a time works on each. One that is opened again is
  // replaced.
  void open(size_t number);
  void write(size_t number, std::string_view bytes);
  void close(size_t number);

  // Once all threads are done. Numbers may have been left out.
  void commit();

 private:
  struct Chunk {
    std::string bytes;  // Empty if they are on disk.
    uint64_t position = 0;
    uint64_t size = 0;

    std::string take(const std::optional<InputFile>& overflow);
  };
  using Chunks = std::vector<Chunk>;

  struct Section {
    Chunks waiting;
    std::optional<Chunks> replacement;
    uint64_t end = 0;  // In the file.
    bool is_closed = false;
  };

  void hold(std::string_view bytes, Chunks& chunks);
  void release(const Chunks& chunks);
  std::optional<InputFile> open_overflow();
  void write_waiting(Section& section, std::unique_lock<std::mutex>& lock);
  void put_in_replacements();

  Path path_;
  size_t most_held_;
  AtomicFile file_;  // Only the thread whose turn it is uses it, so it needs no lock.
  uint64_t head_size_ = 0;
  std::mutex mutex_;
  size_t turn_ = 0;
  size_t held_ = 0;
  std::map<size_t, Section> sections_;
  std::optional<AtomicFile> overflow_;
};

}  // namespace tensorprobe
