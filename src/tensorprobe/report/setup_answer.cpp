#include "tensorprobe/report/setup_answer.h"

#include <fmt/format.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

using namespace setup;

constexpr size_t kMostFindings = 8;
constexpr size_t kMostNames = 4;

std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 70;
  if (text.size() <= kLongest) return text.empty() ? "\"\"" : text;
  size_t start = text.size() - kLongest / 2;
  size_t end = kLongest / 2;
  const auto is_inside_letter = [&](size_t at) { return (text[at] & 0xC0) == 0x80; };
  while (end > 0 && is_inside_letter(end)) --end;
  while (start < text.size() && is_inside_letter(start)) ++start;
  return text.substr(0, end) + "..." + text.substr(start);
}

std::string value_of(const Row& row, const std::optional<Entry>& side) {
  if (side) return shortened(side->value);
  if (row.item == Item::kRandomCalls) return "no call";
  return row.item == Item::kPackages || holds_tensors(row.item) ? "absent" : "not set";
}

std::string subject_of(const SetupFinding& finding, int64_t rank_count) {
  constexpr std::array<std::string_view, kItems.size()> kNouns{
      "hyperparameter", "Megatron's", "switch", "variable", "random function",
      "generator",      "weight",     "buffer", "input",    "package"};
  const Row& row = finding.row;
  std::string text = fmt::format("{} {}", kNouns[static_cast<size_t>(row.item)], row.either().name);
  if (row.target && row.golden && row.target->name != row.golden->name)
    text += " / " + row.golden->name;
  if (row.item == Item::kBatches || row.step > 0) text += fmt::format(" of forward {}", row.step);
  if (std::ssize(row.ranks) < rank_count) {
    text += fmt::format(" on rank {}", row.ranks.front());
    if (row.ranks.size() > 1) text += fmt::format(" and {} more", row.ranks.size() - 1);
  }
  if (finding.others > 0) text += fmt::format(" (and {})", counted(finding.others, "other"));
  return text;
}

std::string contrast_of(const Row& row) {
  return fmt::format("{} against {}", value_of(row, row.target), value_of(row, row.golden));
}

std::string describe_first(const SetupFinding& finding) {
  constexpr std::array<const char*, 3> kEffects{"changes the results", "changes the rounding",
                                                "may change the results"};
  const Row& row = finding.row;
  const auto side = [&](const std::optional<Entry>& entry) {
    return value_of(row, entry) +
           (entry && !entry->source.empty() ? "  (" + entry->source + ")" : "");
  };
  return paragraph(row.why, "  ") + "\n" + field("target", side(row.target)) +
         field("golden", side(row.golden)) +
         field("effect", kEffects[static_cast<size_t>(row.effect)]);
}

std::string describe_findings(const SetupComparison& comparison) {
  const std::vector<SetupFinding>& findings = comparison.findings;
  std::string out = paragraph("different: " + subject_of(findings.front(), comparison.rank_count)) +
                    "\n" + describe_first(findings.front());
  if (findings.size() > 1) out += "\nOther differences, by their effect (target against golden):\n";
  for (size_t at = 1; at < std::min(findings.size(), kMostFindings); ++at) {
    const Row& row = findings[at].row;
    out +=
        field(effect_name(row.effect), subject_of(findings[at], comparison.rank_count) + ": " +
                                           (holds_tensors(row.item) ? row.why : contrast_of(row)));
  }
  if (findings.size() > kMostFindings)
    out += fmt::format("  and {} more\n", findings.size() - kMostFindings);
  return out + "\n";
}

std::string titles_of(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) {
    text += &item == &items.front() ? "" : &item == &items.back() ? " and " : ", ";
    text += names_of(item).title;
  }
  return text;
}

bool is_harmless(const Row& row) { return row.outcome == Outcome::kDiffers && !row.matters(); }
bool is_gap(const Row& row) { return row.outcome == Outcome::kUnchecked && row.matters(); }

std::string describe_gaps(const SetupComparison& comparison) {
  std::string out;
  size_t count = 0;
  for (const Row& row : comparison.rows) {
    if (!is_gap(row) || ++count > kMostNames) continue;
    out +=
        paragraph(fmt::format("Not checked: {}, {}. {}", subject_of({row}, comparison.rank_count),
                              contrast_of(row), row.why));
  }
  if (count > kMostNames) out += fmt::format("Not checked: {} more.\n", count - kMostNames);
  if (!comparison.one_sided.empty())
    out += paragraph(
        "Not checked, since only one side has them: " + titles_of(comparison.one_sided) + ".");
  return out;
}

Json side_json(const std::optional<Entry>& side) {
  if (!side) return {};
  return Json::Object{{"name", side->name}, {"value", side->value}, {"source", side->source}};
}

Json finding_json(const SetupFinding& finding, int64_t rank_count) {
  const Row& row = finding.row;
  const std::string& name = row.either().name;
  const bool is_in_module =
      holds_tensors(row.item) && row.item != Item::kBatches && holds(name, ".");
  return Json::Object{{"kind", names_of(row.item).key},
                      {"name", name},
                      {"module", is_in_module ? name.substr(0, name.rfind('.')) : ""},
                      {"phase", "input"},
                      {"step", row.step},
                      {"rank", row.ranks.front()},
                      {"source", row.either().source},
                      {"message", fmt::format("{}: {}. {}", subject_of(finding, rank_count),
                                              contrast_of(row), row.why)},
                      {"effect", effect_name(row.effect)},
                      {"target", side_json(row.target)},
                      {"golden", side_json(row.golden)},
                      {"ranks", Json::Array(row.ranks.begin(), row.ranks.end())},
                      {"others", finding.others}};
}

Json keys_of(const std::vector<Item>& items) {
  Json::Array keys;
  for (const Item item : items) keys.emplace_back(names_of(item).key);
  return keys;
}

int64_t count_compared(const Rows& rows) {
  return std::ranges::count_if(rows, [](const Row& row) {
    return row.target && row.golden && row.outcome != Outcome::kUnchecked;
  });
}

}  // namespace

std::string terminal_answer(const SetupComparison& comparison) {
  std::string out;
  switch (comparison.verdict) {
    case SetupVerdict::kSame:
      out = "same: all that was compared agrees\n";
      break;
    case SetupVerdict::kEquivalent:
      out = "equivalent: no difference is known to affect the numbers\n";
      break;
    case SetupVerdict::kDifferent:
      out = describe_findings(comparison);
      break;
    case SetupVerdict::kInconclusive:
      out = "inconclusive: no difference that matters was found, but not all could be checked\n";
      break;
  }
  if (!comparison.items.empty()) {
    const int64_t harmless = std::ranges::count_if(comparison.rows, is_harmless);
    out += paragraph(fmt::format(
        "Compared {}{}: {}.{}", counted(count_compared(comparison.rows), "value"),
        comparison.rank_count > 1 ? " on " + counted(comparison.rank_count, "rank") : "",
        titles_of(comparison.items),
        harmless > 0 ? fmt::format(" {} without effect.", counted(harmless, "difference")) : ""));
  }
  out += describe_gaps(comparison);
  if (!comparison.unrecorded.empty())
    out += paragraph("Not recorded on either side: " + titles_of(comparison.unrecorded) + ".");
  for (const std::string& note : comparison.notes) out += paragraph(note);
  return out;
}

Json summary_of(const SetupComparison& comparison) {
  const Rows& rows = comparison.rows;
  Json::Array findings;
  for (const SetupFinding& finding : comparison.findings)
    findings.push_back(finding_json(finding, comparison.rank_count));
  Json::Array harmless;
  Json::Array unchecked;
  for (const Row& row : rows) {
    if (is_harmless(row)) harmless.emplace_back(row.either().name);
    if (is_gap(row)) unchecked.push_back(finding_json({row}, comparison.rank_count));
  }
  const Json::Object coverage{
      {"compared", count_compared(rows)},
      {"target_only", std::ranges::count_if(rows, [](const Row& row) { return !row.golden; })},
      {"golden_only", std::ranges::count_if(rows, [](const Row& row) { return !row.target; })},
      {"unreadable", comparison.unreadable}};
  return Json::Object{
      {"schema", 1},
      {"verdict", verdict_name(comparison.verdict)},
      {"coverage", coverage},
      {"findings", std::move(findings)},
      {"harmless", std::move(harmless)},
      {"unchecked", std::move(unchecked)},
      {"items", Json::Object{{"compared", keys_of(comparison.items)},
                             {"one_sided", keys_of(comparison.one_sided)},
                             {"unrecorded", keys_of(comparison.unrecorded)}}},
      {"problems", Json::Array(comparison.problems.begin(), comparison.problems.end())},
      {"notes", Json::Array(comparison.notes.begin(), comparison.notes.end())}};
}

}  // namespace tensorprobe
