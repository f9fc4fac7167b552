#pragma once

#include <array>

#include "tensorprobe/base/files.h"
#include "tensorprobe/table/cell_sink.h"

// NOLINTBEGIN(readability-identifier-naming): the library's names.
struct lxw_format;
struct lxw_workbook;
struct lxw_worksheet;
// NOLINTEND(readability-identifier-naming)

namespace tensorprobe {

// An xlsx file, written row by row in constant memory. It appears at commit(), or not at all.
// No cell is ever a formula.
class Workbook final : public CellSink {
 public:
  static constexpr int64_t kMostRows = 1'048'575;  // Excel's, less the header.

  explicit Workbook(const Path& path, int64_t most_rows = kMostRows);
  ~Workbook() override;

  // Starts a table with a frozen header and filters. One that is too long for a sheet is cut into
  // equal parts: <name>_part_0 and so on, or part_0 where it has no name.
  void begin_table(const std::string& name, std::vector<std::string> columns, int64_t rows);

  void begin_row(Highlight highlight) override;
  void end_row() override {}
  void word(std::string_view cell) override;
  void number(const Number& cell) override;
  void flag(bool cell) override;

  void commit();

 private:
  void begin_sheet();
  void check(int error) const;

  Path path_;
  AtomicFile file_;
  int64_t most_rows_;
  lxw_workbook* book_ = nullptr;
  lxw_format* bold_ = nullptr;
  std::array<lxw_format*, 3> fills_{};

  std::string name_;
  std::vector<std::string> columns_;
  int64_t rows_left_ = 0;
  int64_t parts_ = 1;
  int64_t part_ = 0;

  lxw_worksheet* sheet_ = nullptr;
  uint32_t last_row_ = 0;
  uint32_t row_ = 0;
  uint16_t column_ = 0;
  lxw_format* format_ = nullptr;
};

}  // namespace tensorprobe
