#include "tensorprobe/table/ordered_file.h"

#include <algorithm>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

constexpr uint64_t kCopiedAtOnce = 1 << 18;

struct Move {
  uint64_t from;
  uint64_t to;
  uint64_t size;
};

// As memmove does it.
void move_bytes(const Move& move, const InputFile& in, OutputFile& out) {
  std::string block;
  for (uint64_t done = 0; done < move.size; done += block.size()) {
    block.resize(std::min(kCopiedAtOnce, move.size - done));
    const uint64_t offset = move.to < move.from ? done : move.size - done - block.size();
    in.read(move.from + offset, block);
    out.overwrite(move.to + offset, block);
  }
}

}  // namespace

OrderedFile::OrderedFile(const Path& path, size_t most_held)
    : path_(path), most_held_(most_held), file_(path) {}

void OrderedFile::write_head(std::string_view bytes) {
  file_.write(bytes);
  head_size_ = file_.size();
}

void OrderedFile::open(size_t number) {
  const std::scoped_lock lock(mutex_);
  Section& section = sections_[number];
  if (!section.is_closed) return;
  if (section.replacement) release(*section.replacement);
  section.replacement.emplace();
}

void OrderedFile::write(size_t number, std::string_view bytes) {
  if (bytes.empty()) return;
  std::unique_lock lock(mutex_);
  Section& section = sections_[number];
  if (section.replacement) return hold(bytes, *section.replacement);
  if (number != turn_) return hold(bytes, section.waiting);
  write_waiting(section, lock);
  lock.unlock();
  file_.write(bytes);
}

void OrderedFile::close(size_t number) {
  std::unique_lock lock(mutex_);
  if (std::exchange(sections_[number].is_closed, true) || number != turn_) return;
  for (; sections_[turn_].is_closed; ++turn_) {
    write_waiting(sections_[turn_], lock);
    sections_[turn_].end = file_.size();
  }
}

void OrderedFile::commit() {
  std::unique_lock lock(mutex_);
  for (auto rest = sections_.lower_bound(turn_); rest != sections_.end(); ++rest) {
    Section& section = rest->second;
    if (section.replacement) section.waiting = *std::exchange(section.replacement, std::nullopt);
    write_waiting(section, lock);
    section.end = file_.size();
  }
  put_in_replacements();
  file_.commit();
}

void OrderedFile::hold(std::string_view bytes, Chunks& chunks) {
  if (held_ + bytes.size() <= most_held_) {
    held_ += bytes.size();
    chunks.push_back({std::string(bytes), 0, bytes.size()});
    return;
  }
  if (!overflow_) overflow_.emplace(path_.string() + ".early");
  chunks.push_back({{}, overflow_->size(), bytes.size()});
  overflow_->write(bytes);
}

void OrderedFile::release(const Chunks& chunks) {
  for (const Chunk& chunk : chunks) held_ -= chunk.bytes.size();
}

std::optional<InputFile> OrderedFile::open_overflow() {
  if (!overflow_) return std::nullopt;
  overflow_->flush();
  return InputFile(overflow_->path());
}

// The lock is let go meanwhile.
void OrderedFile::write_waiting(Section& section, std::unique_lock<std::mutex>& lock) {
  Chunks chunks = std::exchange(section.waiting, {});
  if (chunks.empty()) return;
  release(chunks);
  const std::optional<InputFile> overflow = open_overflow();
  lock.unlock();
  for (Chunk& chunk : chunks) file_.write(chunk.take(overflow));
  lock.lock();
}

// In place, since there may be no room for a second copy of a table of gigabytes.
void OrderedFile::put_in_replacements() {
  std::vector<Move> moves;
  std::vector<std::pair<uint64_t, Chunk*>> places;
  uint64_t from = head_size_;
  uint64_t to = head_size_;
  for (auto& [number, section] : sections_) {
    if (section.replacement) {
      for (Chunk& chunk : *section.replacement)
        places.emplace_back(std::exchange(to, to + chunk.size), &chunk);
    } else {
      if (to != from) moves.push_back({from, to, section.end - from});
      to += section.end - from;
    }
    from = section.end;
  }
  while (file_.size() < to) file_.write(std::string(std::min(kCopiedAtOnce, to - file_.size()), 0));
  file_.flush();

  // In this order, nothing is overwritten before it has been moved.
  const InputFile in(file_.path());
  for (const Move& move : moves) {
    if (move.to < move.from) move_bytes(move, in, file_);
  }
  std::reverse(moves.begin(), moves.end());
  for (const Move& move : moves) {
    if (move.to > move.from) move_bytes(move, in, file_);
  }
  const std::optional<InputFile> overflow = open_overflow();
  for (const auto& [position, chunk] : places) file_.overwrite(position, chunk->take(overflow));
  std::error_code error;
  if (to < file_.size()) std::filesystem::resize_file(file_.path(), to, error);
  if (error) fail("{}: cannot write: {}", path_.string(), error.message());
}

std::string OrderedFile::Chunk::take(const std::optional<InputFile>& overflow) {
  return bytes.empty() && overflow ? overflow->read(position, size) : std::move(bytes);
}

}  // namespace tensorprobe
