#include "tensorprobe/inspect/saved_comparison.h"

#include <array>
#include <map>
#include <tuple>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/kernels/closeness.h"
#include "tensorprobe/recording/layout.h"
#include "tensorprobe/table/workbook.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;

// Step, rank, micro step, then the position in a list, or else the key in a dict.
using Place = std::tuple<int64_t, int64_t, std::optional<int64_t>, int64_t, std::string>;

struct Row {
  std::array<Path, 2> files;
  std::array<std::string, 2> shapes{"N/A", "N/A"};
  std::optional<Closeness> closeness;
  std::string problem;
};
using Table = std::map<Place, Row>;

std::vector<Path> entries_of(const Path& folder) {
  std::error_code error;
  std::vector<Path> entries(fs::directory_iterator(folder, error), {});
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  return entries;
}

void add_files(const Path& folder, const std::string& tag, Place place, size_t side, Table& table) {
  for (const Path& file : entries_of(folder)) {
    if (file.extension() != ".npy") continue;
    const std::string stem = file.stem();
    const std::string id =
        stem == tag ? "0" : stem.substr(stem.starts_with(tag + ".") ? tag.size() + 1 : 0);
    const std::optional<int64_t> index = parse_index(id);
    std::get<3>(place) = index.value_or(0);
    std::get<4>(place) = index ? "" : id;
    table[place].files[side] = file;
  }
}

void add_run(const Path& root, size_t side, std::map<std::string, Table>& tables) {
  bool has_any = false;
  for (const Path& folder : entries_of(root / "data")) {
    if (std::error_code error; !fs::is_directory(folder, error)) continue;
    const std::string tag = folder.filename();
    for (const NumberedFolder& step : numbered_folders(folder, "step")) {
      for (const NumberedFolder& rank : numbered_folders(step.path, "rank")) {
        add_files(rank.path, tag, {step.number, rank.number, {}, 0, {}}, side, tables[tag]);
        for (const NumberedFolder& micro : numbered_folders(rank.path, "micro_step")) {
          add_files(micro.path, tag, {step.number, rank.number, micro.number, 0, {}}, side,
                    tables[tag]);
        }
        has_any = true;
      }
    }
  }
  if (!has_any) fail("{}: SingleSave has saved nothing here", root.string());
}

void measure(Row& row) {
  for (size_t side = 0; side < 2; ++side) {
    if (row.files[side].empty())
      fail("{}: the other run has no such tensor", row.files[1 - side].string());
  }
  const TensorFile first(row.files[0]);
  const TensorFile second(row.files[1]);
  TensorReader a(first, first.only());
  TensorReader b(second, second.only());
  row.shapes = {shape_text(a.tensor().shape), shape_text(b.tensor().shape)};
  const auto is_complex = [](const TensorReader& reader) {
    return traits(reader.tensor().dtype).category == DTypeClass::kComplex;
  };
  if (element_count(a.tensor().shape) != element_count(b.tensor().shape) ||
      is_complex(a) != is_complex(b)) {
    fail("{}: its elements cannot be paired with those of {}", row.files[0].string(),
         row.files[1].string());
  }
  row.closeness = closeness(a, b, {}, 1);
}

void write_row(Workbook& book, const Place& place, const Row& row) {
  const auto& [step, rank, micro_step, index, key] = place;
  book.begin_row(row.closeness ? Highlight::kPlain : Highlight::kRed);
  book.number(step);
  book.number(rank);
  micro_step ? book.number(*micro_step) : book.word("");
  key.empty() ? book.number(index) : book.text(key);
  for (const std::string& shape : row.shapes) book.word(shape);
  if (!row.closeness) return book.text(row.problem);
  const Closeness& close = *row.closeness;
  const auto percent = [&](int64_t count) {
    return close.count == 0 ? 100
                            : 100 * static_cast<double>(count) / static_cast<double>(close.count);
  };
  book.number(percent(close.count - close.not_close));
  close.first_not_close.empty() ? book.word("") : book.number(close.first_not_close[0].index);
  book.number(close.max_absolute_error);
  book.number(close.max_relative_error);
  book.number(percent(close.within_one_thousandth));
  book.number(percent(close.within_one_hundredth));
}

}  // namespace

std::vector<std::string> compare_saved(const Path& first, const Path& second, const Path& output,
                                       int threads) {
  std::map<std::string, Table> tables;
  add_run(first, 0, tables);
  add_run(second, 1, tables);
  make_folders(output);
  std::vector<std::string> problems;
  for (auto& [tag, table] : tables) {
    std::vector<Row*> rows;
    for (auto& [place, row] : table) rows.push_back(&row);
    parallel_for(rows.size(), std::min(threads, available_cores()), [&](size_t index) {
      try {
        measure(*rows[index]);
      } catch (const Error& error) {
        rows[index]->problem = error.what();
      }
    });
    Workbook book(output / (tag + ".xlsx"));
    book.begin_table("",
                     {"step", "rank", "micro_step", "id", "shape1", "shape2", "相同元素百分比(%)",
                      "首个不匹配元素索引", "最大绝对误差", "最大相对误差",
                      "误差在千分之一内元素占比(%)", "误差在百分之一内元素占比(%)"},
                     std::ssize(table));
    for (const auto& [place, row] : table) {
      write_row(book, place, row);
      if (!row.problem.empty()) problems.push_back(row.problem);
    }
    book.commit();
  }
  return problems;
}

}  // namespace tensorprobe
