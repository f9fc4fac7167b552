#include "tensorprobe/table/ordered_file.h"

namespace tensorprobe {

OrderedFile::OrderedFile(const Path& path, size_t most_held)
    : path_(path), most_held_(most_held), file_(path) {}

void OrderedFile::write(size_t section, std::string_view bytes) {
  if (bytes.empty()) return;
  std::unique_lock lock(mutex_);
  if (section == turn_) {
    write_waiting(section, lock);
    lock.unlock();
    file_.write(bytes);
  } else if (held_ + bytes.size() <= most_held_) {
    held_ += bytes.size();
    waiting_[section].chunks.push_back({std::string(bytes)});
  } else {
    if (!overflow_) overflow_.emplace(path_.string() + ".early");
    waiting_[section].chunks.push_back({{}, overflow_->size(), bytes.size()});
    overflow_->write(bytes);
  }
}

void OrderedFile::close(size_t section) {
  std::unique_lock lock(mutex_);
  waiting_[section].is_closed = true;
  if (section != turn_) return;
  for (; waiting_[turn_].is_closed; waiting_.erase(turn_++)) write_waiting(turn_, lock);
}

void OrderedFile::commit() {
  std::unique_lock lock(mutex_);
  for (const auto& [number, section] : waiting_) write_waiting(number, lock);
  file_.commit();
}

// The lock is let go meanwhile.
void OrderedFile::write_waiting(size_t section, std::unique_lock<std::mutex>& lock) {
  const std::vector<Chunk> chunks = std::exchange(waiting_[section].chunks, {});
  if (chunks.empty()) return;
  for (const Chunk& chunk : chunks) held_ -= chunk.bytes.size();
  std::optional<InputFile> overflow;
  if (overflow_) {
    overflow_->flush();
    overflow.emplace(overflow_->path());
  }
  lock.unlock();
  for (const Chunk& chunk : chunks) {
    file_.write(chunk.bytes);
    if (overflow && chunk.size > 0) file_.write(overflow->read(chunk.position, chunk.size));
  }
  lock.lock();
}

}  // namespace tensorprobe
