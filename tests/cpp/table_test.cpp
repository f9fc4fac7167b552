#include <random>

#include "scratch.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/table/workbook.h"
#include "tensorprobe/table/workbook_reader.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {
namespace {

using Table = ScratchTest;
using Rows = std::vector<std::vector<std::string>>;
using testing::HasSubstr;

void read_whole_csv(const Path& path, const RowVisitor& visit) { read_csv(path, visit); }

Rows rows_of(void (*read)(const Path&, const RowVisitor&), const Path& path) {
  Rows rows;
  read(path, [&](const std::vector<std::string>& cells) { rows.push_back(cells); });
  return rows;
}

TEST_F(Table, CsvQuotesCellsAndDisarmsFormulas) {
  CsvRows rows;
  rows.number(-1.5);
  for (const char* text : {"=1+1", " @a", "＝1", "a;=b", "say \"hi\",\n", ""}) rows.text(text);
  rows.end_row();
  EXPECT_EQ(rows.bytes(), "-1.5,'=1+1,' @a,'＝1,\"a;=b\",\"say \"\"hi\"\",\n\",\n");
}

TEST_F(Table, RandomCellsSurviveBothFormats) {
  constexpr std::array<std::string_view, 10> kPieces{"a",   ",",     "\"", "\n", " ",
                                                     "<r>", "</r>x", "&",  "中", ";"};
  std::mt19937 random(0);
  Rows rows{{"x", "y", "z"}};
  while (rows.size() < 300) {
    for (std::string& cell : rows.emplace_back(3)) {
      for (auto count = 1 + random() % 4; count > 0; --count)
        cell += kPieces[random() % kPieces.size()];
    }
  }
  CsvRows csv;
  Workbook book(folder / "t.xlsx");
  book.begin_table("", rows[0], std::ssize(rows) - 1);
  for (const auto& row : rows) {
    for (const std::string& cell : row) csv.word(cell);
    csv.end_row();
    if (&row == rows.data()) continue;
    book.begin_row(Highlight::kRed);
    for (const std::string& cell : row) book.text(cell);
  }
  book.commit();
  EXPECT_EQ(rows_of(read_whole_csv, write("t.csv", csv.bytes())), rows);
  EXPECT_EQ(rows_of(read_workbook, folder / "t.xlsx"), rows);
}

TEST_F(Table, ALongTableIsCutIntoEqualSheets) {
  Workbook book(folder / "t.xlsx", 4);
  book.begin_table("", {"n"}, 9);
  for (int64_t row = 0; row < 9; ++row) {
    book.begin_row(Highlight::kPlain);
    book.number(row);
  }
  book.commit();
  const Rows expected{{"n"}, {"0"}, {"1"}, {"2"}, {"n"}, {"3"},
                      {"4"}, {"5"}, {"n"}, {"6"}, {"7"}, {"8"}};
  EXPECT_EQ(rows_of(read_workbook, folder / "t.xlsx"), expected);
  const InputFile file(folder / "t.xlsx");
  EXPECT_THAT(ZipReader(file).read("xl/workbook.xml", 1 << 20), HasSubstr("name=\"part_2\""));
}

TEST_F(Table, AWorkbookThatIsNotCommittedLeavesNothing) {
  Workbook(folder / "t.xlsx").begin_table("", {"n"}, 1);
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST(ParallelInOrder, KeepsTheOrderAndStopsAtAFailure) {
  std::array<size_t, 4> made{};
  std::vector<size_t> used;
  const auto make = [&](size_t index, size_t worker) {
    if (index == 500) fail("no more");
    made[worker] = index;
  };
  const auto use = [&](size_t worker) { used.push_back(made[worker]); };
  parallel_in_order(500, made.size(), make, use);
  EXPECT_EQ(used.size(), 500);
  EXPECT_TRUE(std::ranges::is_sorted(used));
  EXPECT_THAT([&] { parallel_in_order(1000, made.size(), make, use); }, fails_with("no more"));
}

}  // namespace
}  // namespace tensorprobe
