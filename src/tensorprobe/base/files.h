#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tensorprobe {

using Path = std::filesystem::path;

// An owned file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// A regular file, open for reading. Its methods' errors do not name it.
class InputFile {
 public:
  explicit InputFile(const Path& path, uint64_t most_bytes = UINT64_MAX);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_.get(); }

  // These throw unless the file has all of the range.
  void require(uint64_t position, uint64_t count) const;
  void read(uint64_t position, std::span<char> out) const;
  std::string read(uint64_t position, uint64_t count) const;

 private:
  Path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// A regular file, mapped read-only.
class MappedFile {
 public:
  // So many zeros follow the bytes, for parsers that read ahead.
  static constexpr size_t kPadding = 128;

  explicit MappedFile(const InputFile& file);
  explicit MappedFile(const Path& path) : MappedFile(InputFile(path)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

  // Gives back the pages that have been read. They return when they are read again.
  void release_memory() const;

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

// A buffered new file. Destruction drops what was not flushed, so a forked child can let go of its
// parent's file without writing to it.
class OutputFile {
 public:
  explicit OutputFile(Path path);

  void write(std::string_view bytes);
  void flush();
  void overwrite(uint64_t position, std::string_view bytes);
  uint64_t size() const { return flushed_ + buffer_.size(); }
  const Path& path() const { return path_; }

 private:
  void write_at(uint64_t position, std::string_view bytes);

  Path path_;
  Descriptor descriptor_;
  std::string buffer_;
  uint64_t flushed_ = 0;
};

// A file that appears under its name, whole, at commit(), or not at all.
class AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void commit();

 private:
  Path final_path_;
  bool committed_ = false;
};

// Users' text, such as a module's name, as the name of one file, with room for a short suffix. Text
// that a file system would not take is made to fit, and a hash of the original keeps it distinct.
std::string fitted_file_name(std::string_view name);

// Holds disk space, under no name, until the descriptor is closed. None if there is no such space.
Descriptor reserve_space(const Path& folder, uint64_t bytes);

// Writes the whole of an AtomicFile.
void write_file(const Path& path, std::string_view bytes);

// Creates the folder and its parents, closed to other users.
void make_folders(const Path& path);

// False also where the path cannot be examined.
bool path_exists(const Path& path);

}  // namespace tensorprobe
