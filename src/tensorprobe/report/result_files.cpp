#include "tensorprobe/report/result_files.h"

#include <fmt/core.h>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/base/yaml.h"
#include "tensorprobe/compare/draft_mapping.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/table/workbook.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kSummaryFile = "summary.json";
constexpr std::string_view kTableFile = "compare_result.csv";
constexpr std::string_view kDraftHeader =
    "# A guess at which modules are the same: <in the target>: <in the golden run>.\n"
    "# Correct it, and give it to compare with --cell_mapping.\n";

void write_header(OutputFile& file, TableForm form) {
  CsvRows header;
  for (const std::string& column : form.columns()) header.word(column);
  header.end_row();
  file.write(header.bytes());
}

void write_csv(OutputFile& file, const StepPair& pair, TableForm form) {
  constexpr size_t kBlock = 128;
  const size_t records = record_count(pair);
  std::vector<CsvRows> blocks(static_cast<size_t>(available_cores()));
  const auto format = [&](size_t block, size_t worker) {
    blocks[worker].clear();
    for (size_t at = block * kBlock; at < std::min(records, (block + 1) * kBlock); ++at) {
      write_rows(pair, form, at, blocks[worker]);
    }
  };
  parallel_in_order((records + kBlock - 1) / kBlock, blocks.size(), format,
                    [&](size_t worker) { file.write(blocks[worker].bytes()); });
}

void write_xlsx(const Path& path, const StepPair& pair, TableForm form) {
  Workbook book(path);
  book.begin_table("", form.columns(), row_count(pair));
  for (size_t at = 0; at < record_count(pair); ++at) write_rows(pair, form, at, book);
  book.commit();
}

Json::Object paired_rows(const StepPair& pair) {
  Json::Object rows;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    for (Port port{index, 0}; port.leaf < pair.cells[index].size(); ++port.leaf) {
      const Port other = pair.golden_port(port);
      if (!other) continue;
      rows.emplace_back(row_name(*pair.target[index].record, pair.leaf(port)),
                        row_name(*pair.golden[other.node].record, pair.golden[other]));
    }
  }
  return rows;
}

}  // namespace

ResultFiles::ResultFiles(Outputs outputs) : outputs_(std::move(outputs)), time_(time_for_names()) {
  make_folders(outputs_.folder);
  written_.push_back(outputs_.folder / kSummaryFile);
  if (!outputs_.has_msprobe_names)
    table_.emplace(written_.emplace_back(outputs_.folder / kTableFile));
}

void ResultFiles::start(const Pairing& pairing) { pairing_ = pairing; }

// "_rank1", with the step too if there are several.
std::string ResultFiles::place_of(const StepPair& pair) const {
  const std::vector<LocationPair>& pairs = pairing_.pairs;
  if (pairs.size() == 1 && (pairing_.extent == Extent::kRank || !outputs_.has_msprobe_names))
    return {};
  const std::string process = "_" + pair.target.trace().folder.filename().string();
  const bool has_steps = pairs.front().target.step != pairs.back().target.step;
  return has_steps ? fmt::format("_step{}{}", pair.step, process) : process;
}

Path ResultFiles::path_for(std::string_view kind, const std::string& place,
                           std::string_view extension) {
  const std::string time = outputs_.has_msprobe_names ? "_" + time_ : "";
  const std::string stem =
      fitted_file_name(fmt::format("{}{}{}{}", kind, place, outputs_.suffix, time));
  return written_.emplace_back(outputs_.folder / (stem + std::string(extension)));
}

void ResultFiles::add(const StepPair& pair) {
  const TableForm form = TableForm::of(pair);
  const std::string place = place_of(pair);
  const std::string_view kind =
      form.is_debug && !table_ ? "debug_compare_result" : "compare_result";
  if (table_) {
    if (!form_) write_header(*table_, form_.emplace(form));
    write_csv(*table_, pair, *form_);
  } else {
    AtomicFile file(path_for(kind, place, ".csv"));
    write_header(file, form);
    write_csv(file, pair, form);
    file.commit();
  }
  if (outputs_.xlsx) write_xlsx(path_for(kind, place, ".xlsx"), pair, form);
  if (outputs_.first_difference) write_records_json(path_for(kind, place, ".json"), pair, form);
  if (!draft_) draft_ = draft_cell_mapping(pair);
  if (outputs_.advisor) advisors_.emplace_back(place, Advisor(pair));
  if (std::exchange(outputs_.data_mapping, false)) {
    write_file(path_for("data_mapping", "", ".yaml"), yaml_text(paired_rows(pair)));
  }
}

std::vector<Path> ResultFiles::finish(Comparison& comparison) {
  if (draft_ && !draft_->empty()) {
    comparison.draft_mapping = path_for("draft_mapping", "", ".yaml");
    write_file(comparison.draft_mapping,
               std::string(kDraftHeader) + yaml_text(Json::Object(draft_->begin(), draft_->end())));
  }
  if (table_) {
    if (!form_) write_header(*table_, {});
    table_->commit();
  }
  for (const auto& [place, advisor] : advisors_) {
    write_file(path_for("advisor", place, ".txt"), advisor.text(comparison));
  }
  if (outputs_.first_difference && !comparison.findings.empty()) {
    std::vector<Location> places;
    for (const LocationPair& pair : pairing_.pairs) places.push_back(pair.target);
    written_.push_back(write_first_difference(outputs_.folder, comparison.findings, places));
  }
  write_file(written_.front(), indented_json(summary_of(comparison)));
  return written_;
}

}  // namespace tensorprobe
