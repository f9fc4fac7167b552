#include "tensorprobe/table/csv.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostColumns = 16384;

// Semicolons too: some locales split on them, and what follows one would start a cell.
constexpr auto kNeedsQuotes = [] {
  std::array<bool, 256> table{};
  for (const char letter : {',', ';', '"', '\r', '\n'}) table[static_cast<uint8_t>(letter)] = true;
  return table;
}();

bool needs_quotes(std::string_view cell) {
  bool found = false;
  for (const char letter : cell) found |= kNeedsQuotes[static_cast<uint8_t>(letter)];
  return found;
}

bool is_formula(std::string_view cell) {
  if (cell.empty() || (cell[0] >= 'A' && cell[0] <= 'z')) return false;
  constexpr std::array<std::string_view, 8> kSigns{"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  cell = trimmed(cell);
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return cell.starts_with(sign); });
}

// Takes a cell, and what ends it, off the text. Returns whether the row goes on.
bool take_cell(std::string_view& rest, std::string& cell, const Path& path) {
  for (bool is_first = true; rest.starts_with('"'); is_first = false) {
    const size_t end = rest.find('"', 1);
    if (end == std::string_view::npos) fail("{}: cut short: a quote is not closed", path.string());
    cell.append(is_first ? "" : "\"").append(rest.substr(1, end - 1));
    rest.remove_prefix(end + 1);
  }
  const auto is_end = [](char letter) { return letter == ',' || letter == '\n' || letter == '\r'; };
  const auto size = static_cast<size_t>(std::ranges::find_if(rest, is_end) - rest.begin());
  cell += rest.substr(0, size);
  const bool goes_on = size < rest.size() && rest[size] == ',';
  rest.remove_prefix(std::min(size + 1, rest.size()));
  return goes_on;
}

}  // namespace

std::string_view unguarded(std::string_view cell) {
  return cell.starts_with('\'') && is_formula(cell.substr(1)) ? cell.substr(1) : cell;
}

void CsvRows::end_row() { bytes_.back() = '\n'; }

void CsvRows::word(std::string_view cell) {
  if (!needs_quotes(cell)) {
    bytes_.append(cell) += ',';
    return;
  }
  bytes_ += '"';
  for (size_t quote = cell.find('"'); quote != std::string_view::npos; quote = cell.find('"')) {
    bytes_.append(cell.substr(0, quote + 1)) += '"';
    cell.remove_prefix(quote + 1);
  }
  bytes_.append(cell) += "\",";
}

void CsvRows::text(std::string_view cell) {
  is_formula(cell) ? word("'" + std::string(cell)) : word(cell);
}

void CsvRows::number(const Number& cell) {
  constexpr size_t kRemembered = 512;
  const double* real = std::get_if<double>(&cell);
  if (real == nullptr) {
    append_number(bytes_, cell);
    bytes_ += ',';
    return;
  }
  recent_.resize(kRemembered);
  const auto bits = std::bit_cast<uint64_t>(*real);
  Spelling& known = recent_[mixed(0, bits) % kRemembered];
  if (known.bits != bits || known.text.empty()) {
    known.bits = bits;
    known.text.clear();
    append_number(known.text, cell);
    known.text += ',';
  }
  bytes_ += known.text;
}

void CsvRows::estimate(double cell) {
  std::array<char, 32> buffer{};
  const auto end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), cell,
                                 std::chars_format::general, 3);
  bytes_.append(buffer.data(), end.ptr) += ',';
}

void CsvRows::frames(const std::vector<std::string>& cell) {
  const auto [stack, is_new] = stacks_.try_emplace(&cell);
  if (!is_new) {
    bytes_ += stack->second;
    return;
  }
  const size_t start = bytes_.size();
  word(python_list(cell));
  stack->second = bytes_.substr(start);
}

CsvReader::CsvReader(const Path& path, LastLine last)
    : path_(path),
      file_(InputFile(path, kMostTableBytes)),
      text_(without_byte_order_mark(file_.bytes(), path)) {
  if (last == LastLine::kMayBeTorn) text_ = text_.substr(0, text_.rfind('\n') + 1);
  rest_ = text_;
}

bool CsvReader::next(std::vector<std::string>& cells) {
  while (!rest_.empty()) {
    cells.clear();
    while (take_cell(rest_, cells.emplace_back(), path_)) {
      if (cells.size() == kMostColumns)
        fail("{}: a row has more than {} cells", path_.string(), kMostColumns);
    }
    if (cells.size() > 1 || !cells[0].empty()) return true;
  }
  return false;
}

size_t CsvReader::line() const {
  const std::string_view read = text_.substr(0, std::max<size_t>(position(), 1) - 1);
  return static_cast<size_t>(std::ranges::count(read, '\n')) + 1;
}

void read_csv(const Path& path, const RowVisitor& visit, LastLine last) {
  CsvReader reader(path, last);
  for (std::vector<std::string> cells; reader.next(cells);) visit(cells);
}

}  // namespace tensorprobe
