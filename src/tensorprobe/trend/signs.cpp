#include "tensorprobe/trend/signs.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe::trend {
namespace {

// msprobe's advice.
constexpr double kLeastAtStart = 0.97;
constexpr double kMostDrop = 0.03;

std::set<std::string> parameters_in(const Path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".npy") names.insert(entry.path().stem().string());
  }
  return names;
}

struct Tally {
  int64_t equal = 0;
  int64_t count = 0;

  double share() const {
    return count == 0 ? 1 : static_cast<double>(equal) / static_cast<double>(count);
  }
};

Tally tally_signs(const Path& target, const Path& golden) {
  const TensorFile own_file(target);
  const TensorFile other_file(golden);
  for (const TensorFile* file : {&own_file, &other_file}) {
    if (file->only().dtype != DType::kBool)
      fail("{}: signs must be of dtype bool", file->file().path().string());
  }
  if (own_file.only().shape != other_file.only().shape) {
    fail("{}: its shape is {}, and that of {} is {}", target.string(),
         shape_text(own_file.only().shape), golden.string(), shape_text(other_file.only().shape));
  }
  TensorReader own(own_file, own_file.only());
  TensorReader other(other_file, other_file.only());
  Tally tally{.count = element_count(own.tensor().shape)};
  for (int64_t first = 0; first < tally.count; first += TensorReader::kChunk) {
    const int64_t length = std::min(TensorReader::kChunk, tally.count - first);
    const std::byte* a = own.next(length);
    const std::byte* b = other.next(length);
    for (int64_t at = 0; at < length; ++at)
      tally.equal += static_cast<int64_t>((a[at] == std::byte{0}) == (b[at] == std::byte{0}));
  }
  return tally;
}

}  // namespace

void SignComparison::add(const Path& target, const Path& golden, Step& step) {
  const std::string folder = fmt::format("step{}", step.number);
  std::set<std::string> names = parameters_in(target / folder);
  names.merge(parameters_in(golden / folder));
  // The level L0 keeps no signs.
  if (names.empty() || (!tables_.contains(step.rank) &&
                        (!path_exists(target / folder) || !path_exists(golden / folder)))) {
    return;
  }
  Table& table = tables_[step.rank];
  Tally all;
  int64_t most_unequal = -1;
  size_t worst = 0;
  for (const std::string& name : names) {
    try {
      const Path file = Path(folder) / (name + ".npy");
      const Tally own = tally_signs(target / file, golden / file);
      all = {all.equal + own.equal, all.count + own.count};
      const size_t row = table.names.number_of(name);
      table.rows.resize(table.names.size());
      table.rows[row].resize(table.steps.size(), NAN);
      table.rows[row].push_back(own.share());
      if (own.count - own.equal > most_unequal) worst = step.points.size();
      most_unequal = std::max(most_unequal, own.count - own.equal);
      Point& point = step.points.emplace_back();
      point.series = catalog_.series.number_of({Kind::kSigns, 0, bare_name(name)});
      point.form = catalog_.forms.number_of({{own.count}, "bool"});
      point.figures.set(Figure::kSimilarity, own.share());
    } catch (const Error& error) {
      problems_.add(error.what());
    }
  }
  if (most_unequal < 0) return;
  table.steps.push_back(step.number);
  table.summary.push_back(all.share());
  if (!suspect_) judge(table, step, step.points[worst]);
}

void SignComparison::judge(const Table& table, const Step& step, const Point& worst) {
  const double now = table.summary.back();
  const bool is_first = table.summary.size() == 1;
  const double before = is_first ? 1 : table.summary[table.summary.size() - 2];
  if (is_first ? now >= kLeastAtStart : before - now <= kMostDrop) return;
  const Series& series = catalog_.series[worst.series];
  const std::string how =
      is_first ? fmt::format("in the first step, which is less than {}", kLeastAtStart)
               : fmt::format("where it was {:.3f}, a drop of more than {}", before, kMostDrop);
  suspect_ = {{},
              series,
              step.number,
              step.rank,
              0,
              kWholeStep,
              &worst - step.points.data(),
              fmt::format("The share of the gradients' signs that agree is {:.3f} {}. Most of the "
                          "others are in {}, which has {:.3f}.",
                          now, how, series.name, *worst.figures[Figure::kSimilarity])};
}

std::vector<Path> SignComparison::write(const Path& folder) const {
  std::vector<Path> written;
  for (const auto& entry : tables_) {
    const Table& table = entry.second;
    if (table.steps.empty()) continue;
    CsvRows rows;
    rows.word("step");
    for (const int64_t step : table.steps) rows.number(step);
    rows.end_row();
    const auto add_row = [&](std::string_view name, const std::vector<double>& shares) {
      rows.text(name);
      for (size_t at = 0; at < table.steps.size(); ++at)
        at < shares.size() && !std::isnan(shares[at]) ? rows.number(shares[at]) : rows.word("");
      rows.end_row();
    };
    for (size_t row = 0; row < table.rows.size(); ++row) add_row(table.names[row], table.rows[row]);
    add_row("summary", table.summary);
    written.push_back(folder / fmt::format("rank{}", entry.first) / "similarities.csv");
    make_folders(written.back().parent_path());
    write_file(written.back(), rows.bytes());
  }
  return written;
}

}  // namespace tensorprobe::trend
