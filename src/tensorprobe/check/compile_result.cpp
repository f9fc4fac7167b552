#include "tensorprobe/check/compile_result.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "tensorprobe/base/error.h"
#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {
namespace {

constexpr auto kStatusNames = std::to_array<std::string_view>({"FAIL", "WARN", "PASS", "SKIP"});
constexpr auto kCheckNames =
    std::to_array<std::string_view>({"fwd_input", "fwd_output", "fwd_state", "grad_output",
                                     "grad_input", "grad_param", "loss", "note"});

template <typename Enum>
Enum named(const auto& names, const Json& name) {
  const auto found = std::ranges::find(names, name.text());
  if (found == names.end()) fail("'{}' is no status and no type of check", name.text());
  return static_cast<Enum>(found - names.begin());
}

double figure(const Json& value) {
  return value.number() != nullptr ? to_double(*value.number()) : NAN;
}

int64_t whole(const Json& value) { return value.integer() != nullptr ? *value.integer() : 0; }

CompileRow parse_row(const Json& members) {
  CompileRow row{.status = named<CompileStatus>(kStatusNames, members["status"]),
                 .max_abs = figure(members["max_abs"]),
                 .mean_abs = figure(members["mean_abs"]),
                 .max_rel = figure(members["max_rel"]),
                 .error = figure(members["error"]),
                 .allowed = figure(members["allowed"]),
                 .note = members["note"].text(),
                 .module = members["module"].text(),
                 .call = whole(members["call"]),
                 .check = named<CompileCheck>(kCheckNames, members["check_type"]),
                 .tensor = members["tensor"].text()};
  if (const Json::Array* shape = members["shape"].array()) {
    std::ranges::transform(*shape, std::back_inserter(row.shape.emplace()), whole);
  }
  return row;
}

// Each direction of each call stays where its first row is, and gathers its other rows there.
void arrange(std::vector<CompileRow>& rows) {
  std::map<std::tuple<std::string, int64_t, bool>, size_t> places;
  std::vector<std::pair<size_t, CompileRow>> placed;
  for (CompileRow& row : rows) {
    const size_t own = placed.size();
    const size_t place =
        row.check == CompileCheck::kNote
            ? own
            : places.try_emplace({row.module, row.call, row.is_backward()}, own).first->second;
    placed.emplace_back(place, std::move(row));
  }
  std::ranges::stable_sort(placed, {},
                           [](const auto& one) { return std::pair(one.first, one.second.check); });
  for (size_t at = 0; at < rows.size(); ++at) rows[at] = std::move(placed[at].second);
}

}  // namespace

std::string_view status_name(CompileStatus status) {
  return kStatusNames.at(static_cast<size_t>(status));
}

std::string_view check_name(CompileCheck check) {
  return kCheckNames.at(static_cast<size_t>(check));
}

bool CompileRow::is_inherited() const {
  return check == CompileCheck::kInput || check == CompileCheck::kOutputGradient ||
         check == CompileCheck::kLoss;
}

Json to_json(const CompileRow& row) {
  return Json::Object{
      {"status", status_name(row.status)},
      {"shape", row.shape ? Json(Json::Array(row.shape->begin(), row.shape->end())) : Json()},
      {"max_abs", row.max_abs},
      {"mean_abs", row.mean_abs},
      {"max_rel", row.max_rel},
      {"error", row.error},
      {"allowed", row.allowed},
      {"note", row.note},
      {"module", row.module},
      {"call", row.call},
      {"check_type", check_name(row.check)},
      {"tensor", row.tensor}};
}

CompileResult::CompileResult(const Json& members)
    : loss_eager(figure(members["loss_eager"])),
      loss_compiled(figure(members["loss_compiled"])),
      step(whole(members["step"])),
      rank(whole(members["rank"])) {
  std::ranges::transform(members["rows"].items(), std::back_inserter(rows), parse_row);
  arrange(rows);
}

std::vector<const CompileRow*> CompileResult::findings() const {
  std::vector<const CompileRow*> firsts;
  std::set<std::string_view> modules;
  for (const CompileRow& row : rows) {
    if (row.status != CompileStatus::kFail || !modules.insert(row.module).second) continue;
    if (!row.is_inherited() || firsts.empty()) firsts.push_back(&row);
  }
  return firsts;
}

int64_t CompileResult::compared_calls(bool backward) const {
  std::set<std::pair<std::string_view, int64_t>> calls;
  for (const CompileRow& row : rows) {
    const bool has_direction = backward ? row.is_backward() : row.is_forward();
    if (has_direction && !row.is_inherited()) calls.emplace(row.module, row.call);
  }
  return std::ssize(calls);
}

int64_t CompileResult::count(CompileStatus status) const {
  return std::ranges::count(rows, status, &CompileRow::status);
}

Verdict CompileResult::verdict() const {
  if (count(CompileStatus::kFail) > 0) return Verdict::kDiverged;
  if (count(CompileStatus::kWarn) > 0 || compared_calls(false) + compared_calls(true) == 0) {
    return Verdict::kInconclusive;
  }
  const bool differs = std::ranges::any_of(rows, [](const CompileRow& row) {
    return row.status == CompileStatus::kPass && row.max_abs != 0;
  });
  return differs ? Verdict::kWithinNoise : Verdict::kIdentical;
}

}  // namespace tensorprobe
