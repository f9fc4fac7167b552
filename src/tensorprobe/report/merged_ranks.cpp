#include "tensorprobe/report/merged_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/base/yaml.h"
#include "tensorprobe/table/workbook.h"
#include "tensorprobe/table/workbook_reader.h"

namespace tensorprobe {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kNameColumn = "NPU Name";
constexpr std::array<std::string_view, 13> kMetrics{"Cosine",
                                                    "EucDist",
                                                    "MaxAbsErr",
                                                    "Max diff",
                                                    "Min diff",
                                                    "Mean diff",
                                                    "L2norm diff",
                                                    "MaxRelativeErr",
                                                    "MinRelativeErr",
                                                    "MeanRelativeErr",
                                                    "NormRelativeErr",
                                                    "One Thousandth Err Ratio",
                                                    "Five Thousandths Err Ratio"};

// The latest of each rank.
std::map<int64_t, Path> find_tables(const Path& folder) {
  const std::regex pattern(R"(compare_result_rank(\d{1,9})(_\d+)?\.(csv|xlsx))");
  std::map<int64_t, Path> tables;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    std::smatch match;
    if (!std::regex_match(name, match, pattern)) continue;
    Path& table = tables[std::stoll(match[1])];
    const bool is_twin = table.stem() == entry.path().stem();
    if (is_twin ? match[3] == "csv" : table.stem() < entry.path().stem()) table = entry.path();
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  if (tables.size() < 2) {
    fail("{}: it needs the files compare_result_rank<R>_<time>.xlsx or .csv of two ranks or more",
         folder.string());
  }
  return tables;
}

Cells texts_of(const Json& config, std::string_view key, const Path& path) {
  const Json& list = config[key];
  Cells texts;
  for (const Json& item :
       list.array() != nullptr || list.is_null() ? list.items() : Json::Array{list}) {
    if (item.text().empty()) fail("{}: {} must be a list of names", path.string(), key);
    if (std::ranges::count(texts, item.text()) == 0) texts.push_back(item.text());
  }
  return texts;
}

bool is_figure(std::string_view cell) {
  cell = trimmed(cell);
  if (cell.ends_with('%')) cell.remove_suffix(1);
  const std::optional<Number> number = parse_number(cell);
  return number && !std::isnan(to_double(*number));
}

class Merger {
 public:
  Merger(const Path& config, size_t ranks) : config_(config), ranks_(ranks) {
    const Json settings = read_yaml(config);
    constexpr std::array<std::string_view, 2> kKeys{"api", "compare_index"};
    for (const auto& [key, value] : settings.members()) {
      if (std::ranges::count(kKeys, key) == 0)
        fail("{}: unknown key '{}'{}", config.string(), key, did_you_mean(key, kKeys));
    }
    apis_ = texts_of(settings, "api", config);
    metrics_ = texts_of(settings, "compare_index", config);
    if (apis_.empty()) fail("{}: it needs api: a list of the names to merge", config.string());
  }

  void add_table(const Path& path, size_t rank) {
    header_.clear();
    const auto add = [&](const Cells& cells) {
      if (header_.empty()) return take_header(cells, path);
      if (cells.size() < header_.size() && path.extension() == ".csv")
        fail("{}: a row is cut short", path.string());
      add_row(cells, rank);
    };
    path.extension() == ".csv" ? read_csv(path, add) : read_workbook(path, add);
    if (header_.empty()) fail("{}: the table is empty", path.string());
  }

  void write(const Path& path, const Cells& columns) const {
    for (const std::string& api : apis_) {
      const auto has = [&](const std::string& name) { return name.find(api) != std::string::npos; };
      if (std::ranges::none_of(names_, has))
        warn(fmt::format("{}: no row's name contains '{}'", config_.string(), api));
    }
    if (names_.empty()) fail("{}: there is no row to merge", config_.string());
    Workbook book(path);
    for (size_t metric = 0; metric < metrics_.size(); ++metric) {
      book.begin_table(metrics_[metric], columns, std::ssize(names_));
      for (const std::string& name : names_) {
        book.begin_row(Highlight::kPlain);
        book.text(name);
        for (const Cells& of_rank : rows_.at(name)) {
          const std::string cell = of_rank.empty() ? "N/A" : of_rank[metric];
          const std::optional<Number> number = parse_number(trimmed(cell));
          number ? book.number(*number) : book.text(cell);
        }
      }
    }
    book.commit();
  }

 private:
  void take_header(const Cells& cells, const Path& path) {
    header_ = cells;
    const auto is_metric = [](const std::string& column) {
      return std::ranges::count(kMetrics, column) > 0;
    };
    if (header_[0] != kNameColumn)
      fail("{}: not a table of compare: it lacks the column {}", path.string(), kNameColumn);
    if (metrics_.empty()) std::ranges::copy_if(header_, std::back_inserter(metrics_), is_metric);
    if (metrics_.empty())
      fail("{}: a table of checksums has no metric; list Result under compare_index",
           path.string());
    const std::vector<std::string_view> columns(header_.begin(), header_.end());
    for (const std::string& metric : metrics_) {
      if (std::ranges::count(header_, metric) > 0) continue;
      fail("{}: it has no column '{}', which {} asks for{}", path.string(), metric,
           config_.string(), did_you_mean(metric, columns));
    }
  }

  void add_row(const Cells& cells, size_t rank) {
    const std::string& name = cells[0];
    const auto is_in_name = [&](const std::string& api) {
      return name.find(api) != std::string::npos;
    };
    if (cells == header_ || std::ranges::none_of(apis_, is_in_name)) return;
    const auto cell = [&](std::string_view column) {
      const auto at = static_cast<size_t>(std::ranges::find(header_, column) - header_.begin());
      return at < std::min(cells.size(), header_.size()) ? cells[at] : "";
    };
    const auto [row, is_new] = rows_.try_emplace(name, ranks_);
    if (is_new) names_.push_back(name);
    Cells& own = row->second[rank] = {};
    for (const std::string& metric : metrics_) {
      const bool is_kept = is_figure(cell(metric)) || std::ranges::count(kMetrics, metric) == 0;
      own.push_back(is_kept ? cell(metric)
                            : fmt::format("NPU:{}  Bench:{}", cell("NPU max"), cell("Bench max")));
    }
  }

  Path config_;
  size_t ranks_;
  Cells apis_;
  Cells metrics_;
  Cells header_;  // Of the table at hand.
  Cells names_;
  std::map<std::string, std::vector<Cells>> rows_;  // By name, rank and metric.
};

}  // namespace

Path merge_ranks(const Path& folder, const Path& config, const Path& output) {
  const std::map<int64_t, Path> tables = find_tables(folder);
  Merger merger(config, tables.size());
  Cells columns{std::string(kNameColumn)};
  for (const auto& [rank, path] : tables) {
    merger.add_table(path, columns.size() - 1);
    columns.push_back(fmt::format("rank{}", rank));
  }
  make_folders(output);
  Path path = output / fmt::format("multi_ranks_compare_merge_{}.xlsx", time_for_names());
  merger.write(path, columns);
  return path;
}

}  // namespace tensorprobe
