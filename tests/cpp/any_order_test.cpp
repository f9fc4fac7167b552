// What threads write in any order is what one would write in order.

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "scratch.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/report/result_files.h"
#include "tensorprobe/table/ordered_file.h"

namespace tensorprobe {
namespace {

using AnyOrder = ScratchTest;

std::vector<size_t> shuffled(size_t count, unsigned seed) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(seed));
  return order;
}

std::string chunk_of(size_t section, size_t chunk) {
  return fmt::format("{}.{}{}\n", section, chunk, std::string(section * 7, '-'));
}

TEST_F(AnyOrder, SectionsComeInOrderFromMemoryAndFromDisk) {
  constexpr size_t kSections = 40;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const size_t missing = seed * size_t{2};
    const std::vector<size_t> order = shuffled(kSections, seed);
    {
      OrderedFile file(folder / "table", seed % 3 * size_t{5000});
      file.write_head("head\n");
      parallel_for(kSections, 4, [&](size_t at) {
        if (order[at] == missing) return;
        for (size_t chunk = 0; chunk < order[at] % 4; ++chunk)
          file.write(order[at], chunk_of(order[at], chunk));
        file.close(order[at]);
      });
      file.commit();
    }
    std::string expected = "head\n";
    for (size_t section = 0; section < kSections; ++section) {
      for (size_t chunk = 0; section != missing && chunk < section % 4; ++chunk)
        expected += chunk_of(section, chunk);
    }
    EXPECT_EQ(MappedFile(folder / "table").bytes(), expected);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  }
}

TEST_F(AnyOrder, TheTableAndThePageAreTheSame) {
  constexpr size_t kRanks = 9;
  Pairing pairing;
  std::vector<std::unique_ptr<StepPair>> pairs;
  for (size_t rank = 0; rank < kRanks; ++rank) {
    const std::string name = fmt::format("rank{}", rank);
    make_folders(folder / name);
    write(name + "/stack.json",
          fmt::format(R"({{"0":[["Torch.neg.0.forward"],["stage {}","main"]]}})", rank % 4));
    const Location place{
        .rank = static_cast<int64_t>(rank),
        .dump_file = write(name + "/dump.json",
                           fmt::format(R"({{"data":{{"Torch.neg.0.forward":{{"output":[{{"type":)"
                                       R"("torch.Tensor","shape":[{}],"Max":1}}]}}}}}})",
                                       rank))};
    pairing.pairs.push_back({place, place});
    pairs.push_back(std::make_unique<StepPair>(Graph(read_trace(place)), Graph(read_trace(place)),
                                               place, Mappings{}, [](double /*done*/) {}));
  }
  const auto written = [&](const std::vector<size_t>& order, int threads) {
    ResultFiles files({.folder = folder / "out"});
    ReportPage page(folder / "out", 1);
    files.start(pairing);
    for (const LocationPair& places : pairing.pairs) page.expect(places.target);
    parallel_for(kRanks, threads, [&](size_t at) {
      files.add(*pairs[order[at]]);
      page.add(*pairs[order[at]]);
    });
    Comparison comparison;
    std::vector<Path> paths = files.finish(comparison);
    page.write({}, paths);
    std::vector<std::string> contents;
    contents.reserve(paths.size());
    for (const Path& path : paths) contents.emplace_back(MappedFile(path).bytes());
    return contents;
  };
  const std::vector<std::string> expected = written({0, 1, 2, 3, 4, 5, 6, 7, 8}, 1);
  ASSERT_EQ(expected.size(), 3);
  EXPECT_EQ(std::ranges::count(expected.back(), '\n'), kRanks + 1);
  for (unsigned seed = 0; seed < 5; ++seed)
    EXPECT_TRUE(written(shuffled(kRanks, seed), 3) == expected);
}

TEST(Parallel, NestedCallsShareTheThreads) {
  std::atomic<int> at_work = 0;
  std::atomic<int> calls = 0;
  parallel_for(6, 3, [&](size_t /*outer*/) {
    parallel_for(5, 3, [&](size_t /*inner*/) {
      EXPECT_LE(++at_work, 3);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --at_work;
      ++calls;
    });
  });
  EXPECT_EQ(calls, 30);
}

}  // namespace
}  // namespace tensorprobe
