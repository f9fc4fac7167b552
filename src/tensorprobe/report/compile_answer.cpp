#include "tensorprobe/report/compile_answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostPassing = 40;  // Lines in a section.
constexpr size_t kMostNames = 3;

constexpr auto kColumns = std::to_array<std::string_view>(
    {"module_name", "check_type", "tensor_index", "status", "max_abs_diff", "mean_abs_diff",
     "max_rel_diff", "shape", "note", "tensor", "call", "step", "rank", "error", "allowed"});
// By CompileCheck. The tensor's name follows.
constexpr auto kSubjects = std::to_array<std::string_view>(
    {"In the whole run, its input", "Its", "What it leaves in",
     "In the whole run, the gradient of its", "The gradient of", "The gradient of", "The", ""});

std::string title_of(const CompileRow& row) {
  return row.call == 0 ? row.module : fmt::format("{} (call {})", row.module, row.call);
}

std::string message_of(const CompileRow& row) {
  return fmt::format("{} {}: {}", kSubjects.at(static_cast<size_t>(row.check)), row.tensor,
                     row.note);
}

std::string_view direction_of(const CompileRow& row) {
  return row.is_backward() ? "backward" : "forward";
}

std::string first_few(std::span<const std::string> names) {
  const size_t shown = std::min(names.size(), kMostNames);
  return fmt::format(
      "{}{}", fmt::join(names.first(shown), ", "),
      shown == names.size() ? "" : fmt::format(" and {} more", names.size() - shown));
}

std::string losses_of(const CompileResult& result) {
  std::vector<std::string> losses;
  for (const auto& [side, loss] :
       {std::pair("eager", result.loss_eager), std::pair("compiled", result.loss_compiled)}) {
    if (!std::isnan(loss)) losses.push_back(fmt::format("{}={:.6f}", side, loss));
  }
  return fmt::to_string(fmt::join(losses, " "));
}

std::string figures_of(const CompileRow& row) {
  if (row.max_abs == 0 && row.status == CompileStatus::kPass) return "identical";
  if (row.status == CompileStatus::kPass || !(row.error > row.allowed)) {
    return fmt::format("{}: {}", row.tensor,
                       row.note.empty() ? fmt::format("error {:.1e}", row.error) : row.note);
  }
  return fmt::format("{}: error {:.1e}, allowed {:.1e}", row.tensor, row.error, row.allowed);
}

// A line for each call, on its worst tensor.
std::string section(const CompileResult& result, bool backward) {
  const auto badness = [](const CompileRow& row) {
    return std::pair(row.status, std::isnan(row.error) ? -HUGE_VAL : -row.error);
  };
  std::vector<const CompileRow*> worst;
  size_t width = 0;
  for (const CompileRow& row : result.rows) {
    if (backward ? !row.is_backward() : !row.is_forward()) continue;
    if (worst.empty() || title_of(*worst.back()) != title_of(row)) worst.push_back(&row);
    if (badness(row) < badness(*worst.back())) worst.back() = &row;
    width = std::max(width, title_of(row).size());
  }
  if (worst.empty()) return "";
  std::string out = backward ? "Backward\n" : "Forward\n";
  size_t passing = 0;
  for (const CompileRow* row : worst) {
    if (row->status != CompileStatus::kFail && ++passing > kMostPassing) continue;
    out += paragraph(fmt::format("{}  {:{}}  {}", status_name(row->status), title_of(*row), width,
                                 figures_of(*row)),
                     "  ");
  }
  if (passing > kMostPassing) out += fmt::format("  and {} more pass\n", passing - kMostPassing);
  return out + "\n";
}

// "a, b: why", for each reason.
std::vector<std::string> reasons(const CompileResult& result, CompileStatus status) {
  std::map<std::string, std::vector<std::string>> titles;
  for (const CompileRow& row : result.rows) {
    if (row.check == CompileCheck::kNote && row.status == status) {
      titles[row.note].push_back(title_of(row));
    }
  }
  std::vector<std::string> lines;
  lines.reserve(titles.size());
  for (const auto& [note, names] : titles) lines.push_back(first_few(names) + ": " + note);
  return lines;
}

std::string describe_notes(const CompileResult& result) {
  std::string out;
  for (const CompileStatus status : {CompileStatus::kWarn, CompileStatus::kSkip}) {
    for (const std::string& line : reasons(result, status)) {
      out += paragraph(fmt::format("{}  {}", status_name(status), line), "  ");
    }
  }
  return out.empty() ? "" : "Not compared\n" + out + "\n";
}

std::string describe_findings(const std::vector<const CompileRow*>& findings) {
  const CompileRow& first = *findings.front();
  std::string out = paragraph(fmt::format("RESULT: FAIL. {} departs from eager, {}.",
                                          title_of(first), direction_of(first)));
  out += paragraph(message_of(first), "  ");
  std::vector<std::string> others;
  for (const CompileRow* row : std::span(findings).subspan(1)) others.push_back(row->module);
  return others.empty() ? out : out + paragraph("Also: " + first_few(others) + ".", "  ");
}

std::string describe_verdict(const CompileResult& result) {
  switch (result.verdict()) {
    case Verdict::kIdentical:
      return "RESULT: ALL PASS. Compiled code is identical to eager.\n";
    case Verdict::kWithinNoise:
      return "RESULT: ALL PASS. Compiled code is within rounding of eager.\n";
    case Verdict::kDiverged:
      return describe_findings(result.findings());
    case Verdict::kInconclusive:
      break;
  }
  return result.count(CompileStatus::kWarn) > 0
             ? "RESULT: INCONCLUSIVE. Some calls could not be checked.\n"
             : "RESULT: INCONCLUSIVE. No compiled module ran. Mark modules, install, run a step.\n";
}

// As Python prints a tuple.
std::string tuple_text(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

}  // namespace

std::string terminal_answer(const CompileResult& result) {
  const std::string losses = losses_of(result);
  return fmt::format(
      "torch.compile check, step {}, rank {}{}{}\n\n{}{}{}{}Calls compared: {} forward, {} "
      "backward.\n",
      result.step, result.rank, losses.empty() ? "" : "; loss: ", losses, section(result, false),
      section(result, true), describe_notes(result), describe_verdict(result),
      result.compared_calls(false), result.compared_calls(true));
}

std::string table_of(const CompileResult& result) {
  CsvRows csv;
  for (const std::string_view column : kColumns) csv.word(column);
  csv.end_row();
  std::map<std::tuple<std::string, int64_t, CompileCheck>, int64_t> counts;
  const auto figures = [&](std::initializer_list<double> values) {
    for (const double value : values) std::isnan(value) ? csv.word("") : csv.number(value);
  };
  const auto add = [&](const CompileRow& row, const std::string& shape) {
    csv.text(row.module);
    csv.word(check_name(row.check));
    csv.number(counts[{row.module, row.call, row.check}]++);
    csv.word(status_name(row.status));
    figures({row.max_abs, row.mean_abs, row.max_rel});
    csv.word(shape);
    csv.text(row.note);
    csv.text(row.tensor);
    for (const int64_t number : {row.call, result.step, result.rank}) csv.number(number);
    figures({row.error, row.allowed});
    csv.end_row();
  };
  const Verdict verdict = result.verdict();
  CompileRow overall{.max_abs = std::abs(result.loss_eager - result.loss_compiled),
                     .note = std::string(verdict_name(verdict)),
                     .module = "LOSS",
                     .check = CompileCheck::kLoss};
  if (verdict == Verdict::kDiverged) overall.status = CompileStatus::kFail;
  if (verdict == Verdict::kInconclusive) overall.status = CompileStatus::kWarn;
  add(overall, losses_of(result));
  for (const CompileRow& row : result.rows) add(row, row.shape ? tuple_text(*row.shape) : "");
  return std::string(csv.bytes());
}

Json summary_of(const CompileResult& result) {
  Json::Array findings;
  for (const CompileRow* row : result.findings()) {
    findings.emplace_back(Json::Object{{"kind", check_name(row->check)},
                                       {"name", row->tensor},
                                       {"module", row->module},
                                       {"call", row->call},
                                       {"phase", direction_of(*row)},
                                       {"step", result.step},
                                       {"rank", result.rank},
                                       {"source", ""},
                                       {"message", message_of(*row)},
                                       {"error_out", finite_or_null(row->error)},
                                       {"error_allowed", finite_or_null(row->allowed)}});
  }
  const Json::Object coverage{{"compared", result.compared_calls(false)},
                              {"target_only", 0},
                              {"golden_only", 0},
                              {"unreadable", 0},
                              {"backward", result.compared_calls(true)},
                              {"unchecked", result.count(CompileStatus::kWarn)}};
  const std::vector<std::string> problems = reasons(result, CompileStatus::kWarn);
  const std::vector<std::string> notes = reasons(result, CompileStatus::kSkip);
  return Json::Object{{"schema", 1},
                      {"verdict", verdict_name(result.verdict())},
                      {"coverage", coverage},
                      {"findings", std::move(findings)},
                      {"problems", Json::Array(problems.begin(), problems.end())},
                      {"notes", Json::Array(notes.begin(), notes.end())}};
}

}  // namespace tensorprobe
