#include <cstdio>

#include "scratch.h"
#include "tensorprobe/report/progress.h"

namespace tensorprobe {
namespace {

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
