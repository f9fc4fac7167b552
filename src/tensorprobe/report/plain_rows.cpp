#include "tensorprobe/report/plain_rows.h"

#include <algorithm>

#include "tensorprobe/report/leaf_cells.h"
#include "tensorprobe/report/result_rows.h"
#include "tensorprobe/table/json_rows.h"

namespace tensorprobe {
namespace {

bool holds_figures(std::string_view column) {
  constexpr std::array<std::string_view, 10> kEndings{
      "diff", "Err", "Error", "Ratio", "Cosine", "EucDist", " max", " min", " mean", " l2norm"};
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return column.ends_with(end); });
}

Json plain(std::string_view column, const Json& cell) {
  std::string_view text = cell.text();
  if (!holds_figures(column)) {
    if (text == kAbsent) return {};
    return column.ends_with("Requires_grad") ? Json(text == "True") : cell;
  }
  if (cell.boolean() != nullptr) return cell.is_true() ? 1 : 0;
  if (cell.number() != nullptr) return cell;
  if (text.ends_with('%')) text.remove_suffix(1);
  const std::optional<Number> number = parse_number(text);
  return number ? Json(*number) : Json();
}

}  // namespace

void for_each_plain_row(const StepPair& pair, const std::function<void(const Json&)>& visit) {
  const TableForm form{.mode = TableForm::of(pair).mode, .is_debug = true};
  JsonRows rows(form.columns());
  for (size_t record = 0; record < record_count(pair); ++record) {
    write_rows(pair, form, record, rows);
    for (Json::Object& row : rows.take()) {
      for (auto& [column, cell] : row) cell = plain(column, cell);
      visit(std::move(row));
    }
  }
}

}  // namespace tensorprobe
