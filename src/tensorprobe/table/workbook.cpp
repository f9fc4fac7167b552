#include "tensorprobe/table/workbook.h"

#include <xlsxwriter.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/utf8.h"

namespace tensorprobe {
namespace {

constexpr size_t kLongestCell = 32767;
constexpr size_t kLongestSheetName = 31;
constexpr double kNameWidth = 60;
constexpr double kWidth = 16;

// One byte that is not UTF-8, or one of the two codes that XML forbids, spoils a whole sheet.
std::string fit_for_xml(std::string_view text) {
  const auto is_wide = [](char letter) { return static_cast<uint8_t>(letter) >= 0x80; };
  std::string fit;
  for (;;) {
    const auto plain = static_cast<size_t>(std::ranges::find_if(text, is_wide) - text.begin());
    fit += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) return fit;
    const std::string_view letter = text.substr(0, std::max<size_t>(utf8_length(text), 1));
    const bool is_refused = letter.size() == 1 || letter == "\uFFFE" || letter == "\uFFFF";
    fit += is_refused ? "\uFFFD" : letter;
    text.remove_prefix(letter.size());
  }
}

// At most so many bytes, in whole characters.
std::string cut(std::string text, size_t size) {
  while (size < text.size() && size > 0 && (static_cast<uint8_t>(text[size]) & 0xC0) == 0x80)
    --size;
  text.resize(std::min(size, text.size()));
  std::ranges::replace(text, '\0', ' ');
  return text;
}

}  // namespace

Workbook::Workbook(const Path& path, int64_t most_rows)
    : path_(path), file_(path), most_rows_(most_rows) {
  // The rows wait in files without a name, on the disk that is to hold them anyway.
  std::string folder = std::filesystem::absolute(path).parent_path();
  lxw_workbook_options options{};
  options.constant_memory = 1;
  options.tmpdir = folder.data();
  book_ = workbook_new_opt(file_.path().c_str(), &options);
  if (book_ == nullptr) check(LXW_ERROR_MEMORY_MALLOC_FAILED);
  bold_ = workbook_add_format(book_);
  format_set_bold(bold_);
  for (const Highlight highlight : {Highlight::kYellow, Highlight::kRed}) {
    lxw_format* fill = fills_[static_cast<size_t>(highlight)] = workbook_add_format(book_);
    format_set_pattern(fill, LXW_PATTERN_SOLID);
    format_set_bg_color(fill, highlight == Highlight::kRed ? LXW_COLOR_RED : LXW_COLOR_YELLOW);
  }
}

Workbook::~Workbook() {
  if (book_ != nullptr) workbook_close(book_);
}

void Workbook::check(int error) const {
  if (error == LXW_NO_ERROR) return;
  fail("{}: cannot write: {}", path_.string(), lxw_strerror(static_cast<lxw_error>(error)));
}

void Workbook::begin_table(const std::string& name, std::vector<std::string> columns,
                           int64_t rows) {
  name_ = name;
  columns_ = std::move(columns);
  rows_left_ = rows;
  parts_ = std::max<int64_t>(1, (rows + most_rows_ - 1) / most_rows_);
  part_ = 0;
  begin_sheet();
}

void Workbook::begin_sheet() {
  if (part_ == parts_) fail("{}: the table has more rows than were announced", path_.string());
  const std::string suffix =
      parts_ == 1 ? "" : fmt::format("{}part_{}", name_.empty() ? "" : "_", part_);
  const std::string name = cut(fit_for_xml(name_), kLongestSheetName - suffix.size()) + suffix;
  sheet_ = workbook_add_worksheet(book_, name.empty() ? nullptr : name.c_str());
  if (sheet_ == nullptr) fail("{}: cannot add the sheet '{}'", path_.string(), name);
  const int64_t parts_left = parts_ - part_++;
  last_row_ = static_cast<uint32_t>((rows_left_ + parts_left - 1) / parts_left);
  rows_left_ -= last_row_;
  row_ = column_ = 0;
  format_ = bold_;
  for (const std::string& column : columns_) {
    worksheet_set_column(sheet_, column_, column_, column.ends_with("Name") ? kNameWidth : kWidth,
                         nullptr);
    word(column);
  }
  worksheet_freeze_panes(sheet_, 1, 0);
  check(worksheet_autofilter(sheet_, 0, 0, last_row_, static_cast<lxw_col_t>(columns_.size() - 1)));
}

void Workbook::begin_row(Highlight highlight) {
  if (row_ == last_row_) begin_sheet();
  ++row_;
  column_ = 0;
  format_ = fills_[static_cast<size_t>(highlight)];
}

void Workbook::word(std::string_view cell) {
  std::string text = cut(fit_for_xml(cell), kLongestCell - 1);
  // The library would take this for markup of its own, and copy it into the sheet as it is.
  if (text.starts_with("<r>") && text.ends_with("</r>")) text += ' ';
  check(worksheet_write_string(sheet_, row_, column_++, text.c_str(), format_));
}

void Workbook::number(const Number& cell) {
  const double value = to_double(cell);
  const bool is_exact = std::holds_alternative<double>(cell) || std::abs(value) < 1e15;
  if (!std::isfinite(value) || !is_exact) return word(number_text(cell));
  check(worksheet_write_number(sheet_, row_, column_++, value, format_));
}

void Workbook::flag(bool cell) {
  check(worksheet_write_boolean(sheet_, row_, column_++, cell ? 1 : 0, format_));
}

void Workbook::commit() {
  check(workbook_close(std::exchange(book_, nullptr)));
  file_.commit();
}

}  // namespace tensorprobe
