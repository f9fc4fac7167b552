#include <cstdio>

#include "scratch.h"
#include "tensorprobe/report/csv.h"
#include "tensorprobe/report/progress.h"

namespace tensorprobe {
namespace {

TEST(Csv, QuotesCellsAndDisarmsFormulas) {
  CsvRow row;
  row.add("-1.5");
  for (const char* text : {"=1+1", " @a", "a;=b", "say \"hi\",\n", ""}) row.add_text(text);
  EXPECT_EQ(row.take(), "-1.5,'=1+1,' @a,\"a;=b\",\"say \"\"hi\"\",\n\",\n");
}

using Progress = ScratchTest;

TEST_F(Progress, ShowsOnlyOnLongWork) {
  const Path path = folder / "log";
  std::FILE* log = std::fopen(path.c_str(), "w");
  ProgressLine("short", log, std::chrono::hours(1)).update(0.5);
  ProgressLine("long", log, {}).update(0.25);
  std::fclose(log);
  EXPECT_EQ(MappedFile(path).bytes(), "long: 25%\n");
}

}  // namespace
}  // namespace tensorprobe
