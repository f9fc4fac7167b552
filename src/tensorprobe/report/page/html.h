#pragma once

#include <string>
#include <string_view>

#include "tensorprobe/base/files.h"

namespace tensorprobe::page {

// Writes web/report.html with its styles, its scripts and its data inside it.
class HtmlFile {
 public:
  // `answer` is plain text, for a reader whose browser runs no scripts. `folder` has the page's
  // main.js, and any styles of its own.
  HtmlFile(const Path& path, std::string_view answer, std::string_view folder = "web/");

  // The bytes that the page has without any further piece.
  uint64_t size() const { return file_.size() + ending_.size(); }

  void add_piece(std::string_view name, std::string_view bytes);
  void commit();

 private:
  AtomicFile file_;
  std::string ending_;
};

// The most bytes that a piece of this size adds to the page.
uint64_t embedded_size(uint64_t size);

}  // namespace tensorprobe::page
