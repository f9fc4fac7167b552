#include "tensorprobe/report/page/spool.h"

namespace tensorprobe::page {

size_t Spool::add(std::string_view piece) {
  file_.write(piece);
  starts_.push_back(file_.size());
  return count() - 1;
}

std::string Spool::read(size_t piece) {
  if (!reader_) {
    file_.flush();
    reader_.emplace(file_.path());
  }
  return reader_->read(starts_[piece], size_of(piece));
}

}  // namespace tensorprobe::page
