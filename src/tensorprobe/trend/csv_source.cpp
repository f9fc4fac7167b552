#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/trend/monitor_table.h"

namespace tensorprobe::trend {
namespace {

class CsvSource final : public Source {
 public:
  CsvSource(std::vector<TableName> names, int64_t rank, Reading& reading)
      : reading_(reading), waiting_(std::move(names)) {
    std::ranges::sort(waiting_, std::greater(), [](const TableName& name) {
      return std::tie(name.first_step, name.kind, name.path.native());
    });
    place.rank = rank;
    first_step = waiting_.back().first_step;
    last_step = waiting_.front().last_step;
    is_rounded_ = !waiting_.front().is_second;
  }

  std::optional<Step> next() override {
    while (const std::optional<int64_t> number = next_number()) {
      Step step{*number, place.rank, false, is_rounded_ ? rounding_.resolution() : 0};
      for (auto& [path, table] : open_) {
        if (table->next_step() != number) continue;
        table->take(step.points);
        if (*number <= last_number_ && strays_.insert(path).second)
          reading_.problems.add(path.string() + ": it has steps before those in its name");
      }
      if (*number <= last_number_) continue;
      last_number_ = *number;
      std::ranges::stable_sort(step.points, {}, [&](const Point& point) {
        return reading_.catalog.series[point.series].kind;
      });
      return step;
    }
    return std::nullopt;
  }

 private:
  // Opens the files that may have the next step.
  std::optional<int64_t> next_number() {
    for (;; waiting_.pop_back()) {
      std::erase_if(open_, [](const auto& open) { return !open.second->next_step(); });
      std::optional<int64_t> least;
      for (const auto& open : open_)
        least = std::min(least.value_or(INT64_MAX), *open.second->next_step());
      if (waiting_.empty() || waiting_.back().first_step > least.value_or(INT64_MAX)) return least;
      try {
        open_.emplace_back(waiting_.back().path,
                           std::make_unique<MonitorTable>(waiting_.back(), rounding_, reading_));
      } catch (const Error& error) {
        reading_.problems.add(error.what());
      }
    }
  }

  Reading& reading_;
  std::vector<TableName> waiting_;  // The next is the last.
  std::vector<std::pair<Path, std::unique_ptr<MonitorTable>>> open_;
  std::set<Path> strays_;
  Rounding rounding_;
  bool is_rounded_;
  int64_t last_number_ = -1;
};

}  // namespace

std::unique_ptr<Source> open_monitor_csv(const std::vector<Path>& files, int64_t rank,
                                         Reading& reading) {
  std::vector<TableName> names;
  for (const Path& file : files) {
    if (std::optional<TableName> name = parse_table_name(file)) names.push_back(std::move(*name));
  }
  return names.empty() ? nullptr : std::make_unique<CsvSource>(std::move(names), rank, reading);
}

}  // namespace tensorprobe::trend
