#include "tensorprobe/report/result_files.h"

#include <fmt/core.h>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/base/yaml.h"
#include "tensorprobe/compare/draft_mapping.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/repeated_cells.h"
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

std::string header_of(TableForm form) {
  CsvRows header;
  for (const std::string& column : form.columns()) header.word(column);
  header.end_row();
  return std::string(header.bytes());
}

void write_csv(const StepPair& pair, TableForm form,
               const std::function<void(std::string_view)>& write) {
  constexpr size_t kBlock = 128;
  const size_t records = record_count(pair);
  std::vector<RepeatedCells> blocks(static_cast<size_t>(available_cores()));
  const auto format = [&](size_t block, size_t worker) {
    RepeatedCells& csv = blocks[worker];
    csv.rows().clear();
    for (size_t at = block * kBlock; at < std::min(records, (block + 1) * kBlock); ++at) {
      write_rows(pair, form, at, csv);
    }
  };
  parallel_in_order((records + kBlock - 1) / kBlock, blocks.size(), format,
                    [&](size_t worker) { write(blocks[worker].rows().bytes()); });
}

void write_xlsx(const Path& path, const StepPair& pair, TableForm form) {
  // Some builds of libxlsxwriter are not safe in several threads.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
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

ResultFiles::ResultFiles(Outputs outputs, bool is_apart)
    : outputs_(std::move(outputs)), is_apart_(is_apart), time_(time_for_names()) {
  make_folders(outputs_.folder);
  if (!outputs_.has_msprobe_names && !is_apart) table_.emplace(outputs_.folder / kTableFile);
}

void ResultFiles::start(const Pairing& pairing) {
  pairing_ = pairing;
  for (const LocationPair& places : pairing.pairs) order_.expect(places.target);
}

// "_rank1", with the step too if there are several. Merged ranks have only their step.
std::string ResultFiles::place_of(const StepPair& pair) const {
  const std::vector<LocationPair>& pairs = pairing_.pairs;
  if (pairs.size() == 1 && (pairing_.extent == Extent::kRank || !outputs_.has_msprobe_names))
    return {};
  if (pair.merged) return fmt::format("_step{}", pair.step);
  const std::string process = "_" + pair.target.trace().folder.filename().string();
  const bool has_steps = pairs.front().target.step != pairs.back().target.step;
  return has_steps ? fmt::format("_step{}{}", pair.step, process) : process;
}

Path ResultFiles::path_for(std::string_view kind, const std::string& place,
                           std::string_view extension) const {
  const std::string time = outputs_.has_msprobe_names ? "_" + time_ : "";
  const std::string stem =
      fitted_file_name(fmt::format("{}{}{}{}", kind, place, outputs_.suffix, time));
  return outputs_.folder / (stem + std::string(extension));
}

ResultFiles::Added ResultFiles::write_mappings(const StepPair& pair) const {
  Added added{.draft = draft_cell_mapping(pair)};
  if (outputs_.data_mapping) {
    write_file(added.files.emplace_back(path_for("data_mapping", "", ".yaml")),
               yaml_text(paired_rows(pair)));
  }
  return added;
}

void ResultFiles::begin_with(const StepPair& pair) {
  std::call_once(has_begun_, [&] {
    if (table_) table_->write_head(header_of(form_.emplace(TableForm::of(pair))));
    mappings_ = write_mappings(pair);
  });
}

void ResultFiles::add(const StepPair& pair) {
  begin_with(pair);
  const size_t number = order_.number_of(pair.step, pair.rank, pair.target.trace().folder);
  if (table_) {
    table_->open(number);
    write_csv(pair, *form_, [&](std::string_view rows) { table_->write(number, rows); });
    table_->close(number);
  }
  adopt(number, write_apart(pair, false));
}

ResultFiles::Added ResultFiles::write_apart(const StepPair& pair, bool is_first) const {
  const TableForm form = TableForm::of(pair);
  const std::string_view kind =
      form.is_debug && outputs_.has_msprobe_names ? "debug_compare_result" : "compare_result";
  Added added = is_first ? write_mappings(pair) : Added{};
  added.place = place_of(pair);
  const auto new_file = [&](std::string_view extension) {
    return added.files.emplace_back(path_for(kind, added.place, extension));
  };
  if (!table_) {
    AtomicFile file(new_file(".csv"));
    file.write(header_of(form));
    write_csv(pair, form, [&](std::string_view rows) { file.write(rows); });
    file.commit();
  }
  if (outputs_.xlsx) write_xlsx(new_file(".xlsx"), pair, form);
  if (outputs_.first_difference) write_records_json(new_file(".json"), pair, form);
  if (outputs_.advisor) added.advisor.emplace(pair);
  return added;
}

void ResultFiles::adopt(size_t number, Added added) {
  const std::scoped_lock lock(mutex_);
  if (!added.draft.empty()) mappings_.draft = std::move(added.draft);
  added_.insert_or_assign(number, std::move(added));
}

std::vector<Path> ResultFiles::finish(Comparison& comparison) {
  std::vector<Path> written{outputs_.folder / kSummaryFile};
  if (table_) {
    if (!form_) table_->write_head(header_of({}));
    table_->commit();
    written.push_back(outputs_.folder / kTableFile);
  }
  for (const auto& [number, added] : added_) {
    written.insert(written.end(), added.files.begin(), added.files.end());
    for (const Path& file : std::exchange(mappings_.files, {})) written.push_back(file);
  }
  if (const NamePairs& draft = mappings_.draft; !draft.empty()) {
    comparison.draft_mapping = written.emplace_back(path_for("draft_mapping", "", ".yaml"));
    write_file(comparison.draft_mapping,
               std::string(kDraftHeader) + yaml_text(Json::Object(draft.begin(), draft.end())));
  }
  for (const auto& [number, added] : added_) {
    if (!added.advisor) continue;
    write_file(written.emplace_back(path_for("advisor", added.place, ".txt")),
               added.advisor->text(comparison));
  }
  if (outputs_.first_difference && !comparison.findings.empty()) {
    std::vector<Location> places;
    for (const LocationPair& pair : pairing_.pairs) {
      if (is_apart_ && !path_exists(pair.target.dump_file.parent_path())) continue;
      places.push_back(pair.target);
      places.insert(places.end(), pair.merged[0].begin(), pair.merged[0].end());
    }
    written.push_back(write_first_difference(outputs_.folder, comparison.findings, places));
  }
  write_file(written.front(), indented_json(summary_of(comparison)));
  return written;
}

}  // namespace tensorprobe
