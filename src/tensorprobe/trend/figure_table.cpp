#include "tensorprobe/trend/figure_table.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe::trend {
namespace {

bool is_blank(const std::string& cell) { return trimmed(cell).empty(); }

}  // namespace

FigureTable::FigureTable(const Path& path) : path_(path), reader_(path) {
  if (!next()) fail("{}: the file is empty", path.string());
  for (const std::string& cell : cells_) {
    std::string name(trimmed(cell));
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
    const std::optional<Figure> figure = parse_figure(name);
    if (figure && column(name) != kAbsent) refuse(fmt::format(R"(two columns are "{}")", name));
    if (figure) figures_.emplace_back(header_.size(), *figure);
    header_.push_back(std::move(name));
  }
}

size_t FigureTable::column(std::string_view name) const {
  const auto found = std::ranges::find(header_, name);
  return found == header_.end() ? kAbsent : static_cast<size_t>(found - header_.begin());
}

size_t FigureTable::required_column(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (column(name) != kAbsent) return column(name);
  }
  fail(R"({}: its first line names no column "{}"; it must be the header, with commas)",
       path_.string(), *names.begin());
}

bool FigureTable::next() {
  while (reader_.next(cells_)) {
    if (!std::ranges::all_of(cells_, is_blank) && cells_ != header_) return true;
  }
  return false;
}

bool FigureTable::is_wider_than_header() const {
  const auto extra = std::span(cells_).subspan(std::min(cells_.size(), header_.size()));
  return !std::ranges::all_of(extra, is_blank);
}

std::string_view FigureTable::first_cell() const { return trimmed(cells_.front()); }

std::string_view FigureTable::text(size_t column) const {
  if (cells_.size() < header_.size()) refuse("the row is cut short");
  return column == kAbsent ? "" : trimmed(cells_[column]);
}

std::optional<double> FigureTable::real(size_t column) const {
  const std::string_view cell = text(column);
  if (cell.empty()) return std::nullopt;
  const std::optional<Number> number = parse_number(cell.substr(cell.starts_with('+') ? 1 : 0));
  if (!number) refuse(fmt::format(R"("{}" under "{}" is not a number)", cell, header_[column]));
  return to_double(*number);
}

std::optional<int64_t> FigureTable::whole(size_t column) const {
  const std::optional<double> value = real(column);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || std::abs(*value) > 0x1p53)
    refuse(fmt::format(R"("{}" under "{}" is not a whole number)", text(column), header_[column]));
  return static_cast<int64_t>(*value);
}

Figures FigureTable::figures() const {
  Figures figures;
  for (const auto& [column, figure] : figures_) {
    const std::optional<double> value = real(column);
    // Only a scalar has an id.
    if (value && (figure != Figure::kScalar || !std::isnan(*value))) figures.set(figure, *value);
  }
  return figures;
}

void FigureTable::refuse(std::string_view what) const {
  fail("{}: line {}: {}", path_.string(), reader_.line(), what);
}

}  // namespace tensorprobe::trend
