#include <algorithm>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/series_reader.h"
#include "tensorprobe/trend/figure_table.h"

namespace tensorprobe::trend {
namespace {

// The last bin is what the others leave.
std::vector<int64_t> histogram_in(const FigureTable& table, const std::vector<size_t>& bins,
                                  const Shape& shape) {
  std::vector<int64_t> histogram;
  const auto count = static_cast<double>(element_count(shape));
  double share = 0;
  for (size_t at = 0; at + 1 < bins.size(); ++at) {
    share += table.real(bins[at]).value_or(0);
    histogram.push_back(share >= 0 && share < 2 ? std::llround(std::min(share, 1.0) * count) : 0);
  }
  return histogram;
}

class ProbeSource final : public Source {
 public:
  ProbeSource(std::map<int64_t, Path> files, int64_t rank, Reading& reading)
      : reading_(reading), files_(std::move(files)) {
    place.rank = rank;
    first_step = files_.begin()->first;
    last_step = files_.rbegin()->first;
    signs = std::filesystem::absolute(files_.begin()->second).parent_path();
  }

  std::optional<Step> next() override {
    if (files_.empty()) return std::nullopt;
    const auto file = files_.extract(files_.begin());
    Step step{file.key(), place.rank};
    try {
      read(file.mapped(), step.points);
    } catch (const Error& error) {
      reading_.problems.add(error.what());
    }
    return step;
  }

 private:
  void read(const Path& path, std::vector<Point>& points) {
    FigureTable table(path);
    const size_t name = table.required_column({"param_name"});
    table.required_column({"norm"});
    std::vector<size_t> bins;
    std::vector<std::string> intervals;
    for (size_t at = 0; at < table.header().size(); ++at) {
      if (!table.header()[at].starts_with('(')) continue;
      bins.push_back(at);
      intervals.push_back(table.header()[at]);
    }
    if (reading_.intervals.empty()) reading_.intervals = intervals;
    if (reading_.intervals != intervals) bins.clear();
    const size_t zeros = std::min(table.column("=0"), table.column("'=0"));
    while (table.next()) {
      if (table.is_wider_than_header()) table.refuse("the row has more cells than the header");
      const Shape shape = parse_counts(table.text(table.column("shape"))).value_or(Shape{});
      Point point{reading_.catalog.series.number_of(
                      {Kind::kReduced, 0, std::string(unguarded(table.text(name)))}),
                  reading_.catalog.forms.number_of({shape, ""}), kWholeStep, table.figures()};
      if (const auto share = table.real(zeros)) point.figures.set(Figure::kZeros, *share);
      if (!point.figures.empty()) point.histogram = histogram_in(table, bins, shape);
      points.push_back(std::move(point));
    }
  }

  Reading& reading_;
  std::map<int64_t, Path> files_;
};

}  // namespace

std::unique_ptr<Source> open_probe(const std::vector<Path>& files, int64_t rank, Reading& reading) {
  constexpr std::string_view kPrefix = "grad_summary_";
  std::map<int64_t, Path> steps;
  for (const Path& file : files) {
    const std::string stem = file.stem().string();
    if (file.extension() != ".csv" || !stem.starts_with(kPrefix)) continue;
    if (const auto step = parse_index(stem.substr(kPrefix.size()))) steps[*step] = file;
  }
  return steps.empty() ? nullptr : std::make_unique<ProbeSource>(std::move(steps), rank, reading);
}

}  // namespace tensorprobe::trend
