#pragma once

// CSV, as RFC 4180 has it.

#include <functional>
#include <unordered_map>

#include "tensorprobe/base/files.h"
#include "tensorprobe/table/cell_sink.h"

namespace tensorprobe {

// Tells a spreadsheet that the file is UTF-8.
inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Text as it was before CsvRows::text kept it from being a formula.
std::string_view unguarded(std::string_view cell);

class CsvRows final : public CellSink {
 public:
  void end_row() override;
  void word(std::string_view cell) override;
  // If a spreadsheet would run it as a formula, it gets a leading apostrophe.
  void text(std::string_view cell) override;
  void number(const Number& cell) override;
  void estimate(double cell) override;
  void frames(const std::vector<std::string>& cell) override;

  // Whole cells, as an earlier part of bytes() had them.
  void repeat(std::string_view cells) { bytes_ += cells; }

  std::string_view bytes() const { return bytes_; }
  void clear() { bytes_.clear(); }

 private:
  struct Spelling {
    uint64_t bits = 0;
    std::string text;
  };

  std::string bytes_;
  std::vector<Spelling> recent_;  // A tensor's figures recur in the rows of all who use it.
  std::unordered_map<const void*, std::string> stacks_;
};

using RowVisitor = std::function<void(const std::vector<std::string>& cells)>;

enum class LastLine : uint8_t { kIsWhole, kMayBeTorn };

// Blank lines are skipped, and so is a line that may be torn and has no end.
class CsvReader {
 public:
  explicit CsvReader(const Path& path, LastLine last = LastLine::kIsWhole);

  // False at the end.
  bool next(std::vector<std::string>& cells);

  size_t position() const { return text_.size() - rest_.size(); }
  void seek(size_t position) { rest_ = text_.substr(position); }
  // The number of the line that the last row ended in.
  size_t line() const;
  void release_memory() const { file_.release_memory(); }

 private:
  Path path_;
  MappedFile file_;
  std::string_view text_;
  std::string_view rest_;
};

void read_csv(const Path& path, const RowVisitor& visit, LastLine last = LastLine::kIsWhole);

}  // namespace tensorprobe
