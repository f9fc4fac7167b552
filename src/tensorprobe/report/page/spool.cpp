#include "tensorprobe/report/page/spool.h"

namespace tensorprobe::page {

size_t Spool::add(std::span<const std::string> pieces) {
  const std::scoped_lock lock(mutex_);
  for (const std::string& piece : pieces) {
    extents_.push_back({file_.size(), piece.size()});
    file_.write(piece);
  }
  return count() - pieces.size();
}

size_t Spool::add_absent(size_t count) {
  const std::scoped_lock lock(mutex_);
  extents_.insert(extents_.end(), count, {0, kAbsent});
  return extents_.size() - count;
}

void Spool::renumber(std::span<const size_t> order) {
  std::vector<Extent> ordered;
  ordered.reserve(order.size());
  for (const size_t piece : order) ordered.push_back(extents_[piece]);
  extents_ = std::move(ordered);
}

std::string Spool::read(size_t piece) {
  if (!reader_) {
    file_.flush();
    reader_.emplace(file_.path());
  }
  return reader_->read(extents_[piece].start, size_of(piece));
}

}  // namespace tensorprobe::page
