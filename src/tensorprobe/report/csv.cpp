#include "tensorprobe/report/csv.h"

#include <utility>

#include "tensorprobe/base/typed_text.h"

namespace tensorprobe {

void CsvRow::add(std::string_view cell) {
  // Semicolons too: some locales split on them, and what follows one would start a cell.
  if (cell.find_first_of(",;\"\r\n") == std::string_view::npos) {
    line_.append(cell) += ',';
    return;
  }
  line_ += '"';
  for (const char letter : cell) line_.append(letter == '"' ? 2 : 1, letter);
  line_ += "\",";
}

void CsvRow::add_text(std::string_view cell) {
  const bool is_formula = trimmed(cell).substr(0, 1).find_first_of("=+-@") == 0;
  is_formula ? add("'" + std::string(cell)) : add(cell);
}

std::string CsvRow::take() {
  if (!line_.empty()) line_.pop_back();
  return std::exchange(line_, {}) + '\n';
}

}  // namespace tensorprobe
