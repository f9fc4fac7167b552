#include "../fuzz/parsers.h"
#include "scratch.h"

namespace tensorprobe {
namespace {

using FuzzFindings = ScratchTest;

TEST_F(FuzzFindings, AreReadOrRefused) {
  int count = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(TENSORPROBE_TEST_FOLDER "/fuzz/found")) {
    if (!entry.is_regular_file()) continue;
    const Path& path = entry.path();
    const Path scratch = folder / std::to_string(++count);
    make_folders(scratch);
    EXPECT_NO_THROW(feed(path.parent_path().filename().string(), MappedFile(path).bytes(), scratch))
        << path;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace tensorprobe
