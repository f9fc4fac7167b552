#include "tensorprobe/report/advisor.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/recording/names.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

std::string lines(const std::string& line, const std::string& row, const std::string& advice) {
  return fmt::format("Line: {}\nSuspect Nodes: {}\nExpert Advice: {}\n", line, harmless(row),
                     harmless(advice));
}

}  // namespace

Advisor::Advisor(const StepPair& pair) : step_(pair.step), rank_(pair.rank) {
  int64_t line = 0;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Record& record = *pair.target[index].record;
    for (Port port{index, 0}; port.leaf < pair.cells[index].size(); ++port.leaf, ++line) {
      const Outcome outcome = pair.cell(port).outcome;
      if (outcome < (first_differing_ ? Outcome::kCause : Outcome::kConsequence)) continue;
      const Row row{line, row_name(record, pair.leaf(port)), record.name};
      if (!first_differing_) first_differing_ = row;
      if (outcome == Outcome::kCause) causes_.push_back(row);
    }
  }
}

std::string Advisor::text(const Comparison& comparison) const {
  const std::vector<Finding>& findings = comparison.findings;
  if (findings.empty()) {
    return lines("NA", "NA",
                 comparison.problems.empty()
                     ? "No difference is larger than rounding explains."
                     : "Not all could be checked. " + comparison.problems.front());
  }
  const auto own = std::ranges::find_if(findings, [&](const Finding& finding) {
    return finding.step == step_ && finding.rank == rank_;
  });
  std::optional<Row> row = first_differing_;
  std::string advice;
  if (own == findings.end()) {
    advice = fmt::format("The cause is not here, but at {} in step {} on rank {}.",
                         findings[0].name, findings[0].step, findings[0].rank);
  } else {
    const auto named = std::ranges::find(causes_, own->name, &Row::record);
    if (!causes_.empty()) row = named != causes_.end() ? *named : causes_.front();
    advice = fmt::format("{}: {}", own->name, own->message);
    if (!own->source.file.empty()) advice += fmt::format(" See {}.", short_location(own->source));
  }
  return row ? lines(std::to_string(row->line), row->name, advice) : lines("NA", "NA", advice);
}

}  // namespace tensorprobe
