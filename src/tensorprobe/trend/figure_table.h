#pragma once

#include <initializer_list>

#include "tensorprobe/table/csv.h"
#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

// A CSV file with a header, some of whose columns are figures. Errors name the file and the line.
class FigureTable {
 public:
  static constexpr size_t kAbsent = SIZE_MAX;

  explicit FigureTable(const Path& path);

  // In lower case.
  const std::vector<std::string>& header() const { return header_; }
  size_t column(std::string_view name) const;
  // The first that it has of these. Throws if it has none.
  size_t required_column(std::initializer_list<std::string_view> names) const;

  CsvReader& reader() { return reader_; }
  // Moves to the next row that has any text.
  bool next();
  // By cells that hold something.
  bool is_wider_than_header() const;
  std::string_view first_cell() const;

  // Empty for an absent column.
  std::string_view text(size_t column) const;
  // These give nothing for an empty cell, and throw on one that holds something else.
  std::optional<double> real(size_t column) const;
  std::optional<int64_t> whole(size_t column) const;
  Figures figures() const;

  const std::vector<std::pair<size_t, Figure>>& figure_columns() const { return figures_; }

  [[noreturn]] void refuse(std::string_view what) const;

 private:
  Path path_;
  CsvReader reader_;
  std::vector<std::string> header_;
  std::vector<std::pair<size_t, Figure>> figures_;
  std::vector<std::string> cells_;
};

}  // namespace tensorprobe::trend
