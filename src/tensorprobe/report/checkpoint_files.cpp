#include "tensorprobe/report/checkpoint_files.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/yaml.h"
#include "tensorprobe/report/checkpoint_answer.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe::checkpoint {
namespace {

template <typename Range>
Json listed(const Range& items) {
  return Json::Array(items.begin(), items.end());
}

bool is_of_both_sides(const Outcome& outcome) {
  return outcome.is_pair() && !outcome.is_of_replicas;
}

Json to_json(const Outcome& outcome) {
  Json::Object members{{"kind", relation_name(outcome.relation)},
                       {"name", outcome.name()},
                       {"module", module_of(outcome.name())},
                       {"phase", {}},
                       {"step", {}},
                       {"rank", {}},
                       {"source", {}},
                       {"message", outcome.message},
                       {"golden_name", is_of_both_sides(outcome) ? outcome.golden->name : Json()}};
  if (!outcome.deviation) return members;
  const Deviation& deviation = *outcome.deviation;
  members.emplace_back("unequal", deviation.unequal);
  members.emplace_back("l2", finite_or_null(deviation.distance));
  members.emplace_back("relative_l2", finite_or_null(deviation.relative_error));
  members.emplace_back("max_abs", finite_or_null(deviation.max_absolute_error));
  members.emplace_back("worst_index", deviation.worst ? listed(deviation.worst->index) : Json());
  return members;
}

Json to_json(const Checkpoint* checkpoint) {
  if (checkpoint == nullptr) return {};
  return Json::Object{{"path", checkpoint->path.string()},
                      {"format", checkpoint->format},
                      {"tensors", checkpoint->weights.size()},
                      {"training_state_left_out", checkpoint->left_out.size()}};
}

void write_figures(const Outcome& outcome, CsvRows& rows) {
  constexpr int kCells = 7;
  if (!outcome.deviation) {
    for (int cell = 0; cell < kCells; ++cell) rows.word("");
    return;
  }
  const Deviation& deviation = *outcome.deviation;
  rows.number(deviation.unequal);
  for (const double figure : {deviation.distance, deviation.relative_error, deviation.cosine,
                              deviation.max_absolute_error}) {
    rows.number(figure);
  }
  rows.text(deviation.worst ? shape_text(deviation.worst->index) : "");
  rows.text(deviation.region ? region_text(*deviation.region, outcome.golden->shape) : "");
}

}  // namespace

Json summary_of(const Result& result, const std::string& next_command) {
  Json::Array findings;
  for (const Outcome* finding : result.findings) findings.push_back(to_json(*finding));
  Json::Array explained;
  for (const Outcome& outcome : result.outcomes) {
    if (outcome.relation > Relation::kUnreadable && outcome.relation != Relation::kIdentical) {
      explained.push_back(to_json(outcome));
    }
  }
  const Coverage& coverage = result.coverage;
  return Json::Object{{"schema", 1},
                      {"verdict", verdict_name(result.verdict)},
                      {"coverage", Json::Object{{"compared", coverage.compared},
                                                {"target_only", coverage.target_only},
                                                {"golden_only", coverage.golden_only},
                                                {"unreadable", coverage.unreadable}}},
                      {"findings", std::move(findings)},
                      {"explained", std::move(explained)},
                      {"target", to_json(result.target.get())},
                      {"golden", to_json(result.golden.get())},
                      {"problems", listed(result.problems)},
                      {"notes", listed(notes_of(result))},
                      {"next", next_command.empty() ? Json() : next_command}};
}

std::string table_of(const Result& result) {
  CsvRows rows;
  for (const char* column : {"target_name", "golden_name", "result", "target_dtype", "golden_dtype",
                             "target_shape", "golden_shape", "unequal", "l2", "relative_l2", "cos",
                             "max_abs", "worst_index", "region", "message"}) {
    rows.word(column);
  }
  rows.end_row();
  for (const Outcome& outcome : result.outcomes) {
    const std::array sides{outcome.target, outcome.golden};
    const auto is_known = [](const Weight* side) {
      return side != nullptr && side->problem.empty();
    };
    rows.text(outcome.target != nullptr ? outcome.target->name : "");
    rows.text(outcome.golden == nullptr ? ""
              : outcome.is_of_replicas  ? outcome.name()
                                        : outcome.golden->name);
    rows.word(relation_name(outcome.relation));
    for (const Weight* side : sides) rows.word(is_known(side) ? traits(side->dtype).name : "");
    for (const Weight* side : sides) rows.text(is_known(side) ? shape_text(side->shape) : "");
    write_figures(outcome, rows);
    rows.text(outcome.message);
    rows.end_row();
  }
  return std::string(kByteOrderMark).append(rows.bytes());
}

Json similarities_of(const Result& result) {
  Json::Object entries;
  for (const Outcome& outcome : result.outcomes) {
    if (!is_of_both_sides(outcome) || outcome.is_renamed ||
        outcome.relation == Relation::kUnreadable || outcome.relation == Relation::kLeftOut) {
      continue;
    }
    const Shape& shape = outcome.target->shape;
    const Shape& other = outcome.golden->shape;
    const std::optional<Deviation>& deviation = outcome.deviation;
    const bool is_measured = deviation && deviation->nonfinite_mismatches == 0;
    entries.emplace_back(
        outcome.name(),
        Json::Object{
            {"l2", is_measured ? finite_or_null(deviation->distance) : Json()},
            {"cos", is_measured ? finite_or_null(deviation->cosine) : Json()},
            {"numel", element_count(shape)},
            {"shape", shape == other ? listed(shape) : Json::Array{listed(shape), listed(other)}}});
  }
  return entries;
}

std::string mapping_for(const Result& result) {
  // Every name is listed, since a short one would also apply inside a longer one.
  Json::Object news;
  Json::Object others;
  for (const Outcome& outcome : result.outcomes) {
    if (outcome.target == nullptr || outcome.is_of_replicas) continue;
    const std::string& name = (outcome.is_pair() ? outcome.golden : outcome.target)->name;
    const bool is_new =
        outcome.is_renamed || (outcome.relation == Relation::kTransposed && outcome.is_transposed);
    (is_new ? news : others)
        .emplace_back(outcome.name(), outcome.is_transposed ? transposing(name) : name);
  }
  if (news.empty()) return {};
  return "# Found by their values:\n" + yaml_text(news) +
         (others.empty() ? "" : "# The others:\n" + yaml_text(others));
}

}  // namespace tensorprobe::checkpoint
