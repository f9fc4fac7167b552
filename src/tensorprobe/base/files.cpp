#include "tensorprobe/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <random>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/strict_paths.h"

namespace tensorprobe {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 16;
constexpr mode_t kFileMode = 0640;
constexpr mode_t kFolderMode = 0750;

[[noreturn]] void fail_with_errno(std::string_view action, const Path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("{}: cannot {}: {}", path.string(), action, cause);
}

// Short, since the final name may already be as long as the file system allows.
Path temporary_beside(const Path& path) {
  static std::atomic<uint64_t> count = 0;
  // Processes on two machines that share a disk may have one number.
  static const unsigned kSalt = std::random_device()();
  return path.parent_path() / fmt::format(".partial-{}-{:x}-{}", getpid(), kSalt, count++);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(const Path& path, uint64_t most_bytes) : path_(path) {
  check_path(path);
  // Without O_NONBLOCK, opening a named pipe would hang before it could be refused.
  descriptor_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path.string());
  size_ = static_cast<uint64_t>(status.st_size);
  if (size_ > most_bytes) {
    fail("{}: too large: it has {} bytes, and the limit is {}", path.string(), size_, most_bytes);
  }
}

void InputFile::require(uint64_t position, uint64_t count) const {
  if (position > size_ || count > size_ - position) fail("the file is cut short or damaged");
}

void InputFile::read(uint64_t position, std::span<char> out) const {
  require(position, out.size());
  while (!out.empty()) {
    const ssize_t count =
        pread(descriptor_.get(), out.data(), out.size(), static_cast<off_t>(position));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read: {}", std::generic_category().message(errno));
    if (count == 0) fail("the file was cut short while it was read");
    out = out.subspan(static_cast<size_t>(count));
    position += static_cast<uint64_t>(count);
  }
}

std::string InputFile::read(uint64_t position, uint64_t count) const {
  require(position, count);
  std::string bytes(count, '\0');
  read(position, bytes);
  return bytes;
}

MappedFile::MappedFile(const InputFile& file) {
  if (file.size() == 0) return;
  const size_t padded = file.size() + kPadding;
  void* address = mmap(nullptr, padded, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail_with_errno("read", file.path());
  if (mmap(address, file.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, file.descriptor(), 0) ==
      MAP_FAILED) {
    munmap(address, padded);
    fail_with_errno("read", file.path());
  }
  address_ = address;
  size_ = file.size();
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_ + kPadding);
}

void MappedFile::release_memory() const {
  if (address_ != nullptr) madvise(address_, size_, MADV_DONTNEED);
}

OutputFile::OutputFile(Path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kFileMode)) {
  if (!descriptor_) fail_with_errno("create", path_);
}

void OutputFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferBytes) flush();
  if (bytes.size() < kBufferBytes) {
    buffer_ += bytes;
    return;
  }
  write_at(flushed_, bytes);
  flushed_ += bytes.size();
}

void OutputFile::flush() {
  write_at(flushed_, buffer_);
  flushed_ += buffer_.size();
  buffer_.clear();
}

void OutputFile::overwrite(uint64_t position, std::string_view bytes) {
  if (position >= flushed_) {
    buffer_.replace(position - flushed_, bytes.size(), bytes);
    return;
  }
  if (position + bytes.size() > flushed_) flush();
  write_at(position, bytes);
}

void OutputFile::write_at(uint64_t position, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno("write", path_);
    bytes.remove_prefix(static_cast<size_t>(written));
    position += static_cast<uint64_t>(written);
  }
}

AtomicFile::AtomicFile(const Path& path) : OutputFile(temporary_beside(path)), final_path_(path) {}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(path().c_str());
}

void AtomicFile::commit() {
  flush();
  if (rename(path().c_str(), final_path_.c_str()) != 0) fail_with_errno("write", final_path_);
  committed_ = true;
}

std::string fitted_file_name(std::string_view name) {
  constexpr size_t kLongest = 230;
  std::string fitted(name.substr(0, kLongest));
  const bool is_cut = name.size() > kLongest;
  std::ranges::replace_if(
      fitted,
      [&](char letter) {
        const auto code = static_cast<uint8_t>(letter);
        return letter == '/' || code < ' ' || (is_cut && code >= 0x80);
      },
      '_');
  if (fitted != name || name.find_first_not_of('.') == std::string::npos)
    fitted += fmt::format(".{:016x}", std::hash<std::string_view>()(name));
  return fitted;
}

Descriptor reserve_space(const Path& folder, uint64_t bytes) {
  const Path path = temporary_beside(folder / "reserve");
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, kFileMode));
  if (!file) return {};
  unlink(path.c_str());
  if (posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) != 0) return {};
  return file;
}

void write_file(const Path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folders(const Path& path) {
  check_path(path);
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return;
  Path walked;
  for (const Path& part : path) {
    walked /= part;
    if (mkdir(walked.c_str(), kFolderMode) == 0) continue;
    const int cause = errno == EEXIST ? ENOTDIR : errno;
    if (std::filesystem::is_directory(walked, error)) continue;
    fail("{}: cannot create the folder: {}", path.string(), std::generic_category().message(cause));
  }
}

bool path_exists(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

}  // namespace tensorprobe
