#pragma once

#include <string>
#include <string_view>

namespace tensorprobe {

// One row of a CSV file, as RFC 4180 has it.
class CsvRow {
 public:
  // A value that we formatted: a number, a word of our own.
  void add(std::string_view cell);

  // Text from a recording. If a spreadsheet would run it as a formula, it gets a leading
  // apostrophe.
  void add_text(std::string_view cell);

  // The row with its line end. The next cell starts a new row.
  std::string take();

 private:
  std::string line_;
};

}  // namespace tensorprobe
