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

// Some are larger than what is copied at once.
std::vector<std::string> chunks_of(size_t section, size_t version) {
  std::mt19937 random(static_cast<unsigned>(100 * section + version));
  std::vector<std::string> chunks(random() % 4);
  for (std::string& chunk : chunks) {
    const size_t size = random() % (section == 25 ? 600'000 : 300);
    while (chunk.size() < size) chunk += std::to_string(random());
  }
  return chunks;
}

TEST_F(AnyOrder, SectionsComeInOrderAndInTheirLastVersion) {
  constexpr size_t kSections = 40;
  for (unsigned seed = 0; seed < 30; ++seed) {
    // A section is missing, or written up to three times.
    std::vector<size_t> versions = shuffled(kSections, seed + 100);
    for (size_t& count : versions) count = count < seed % 2 ? 0 : count > seed ? 1 : 2 + count % 2;
    const std::vector<size_t> order = shuffled(kSections, seed);
    {
      OrderedFile file(folder / "table", seed % 3 * size_t{5000});
      file.write_head("head");
      parallel_for(kSections, 4, [&](size_t at) {
        for (size_t version = 1; version <= versions[order[at]]; ++version) {
          file.open(order[at]);
          for (const std::string& chunk : chunks_of(order[at], version))
            file.write(order[at], chunk);
          file.close(order[at]);
        }
      });
      file.commit();
    }
    std::string expected = "head";
    for (size_t section = 0; section < kSections; ++section) {
      if (versions[section] == 0) continue;
      for (const std::string& chunk : chunks_of(section, versions[section])) expected += chunk;
    }
    EXPECT_TRUE(MappedFile(folder / "table").bytes() == expected) << seed;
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
    const std::string dump = fmt::format(
        R"({{"data":{{"Torch.neg.0.forward":{{"output":[{{"type":"Tensor","shape":[{}]}}]}}}}}})",
        rank);
    const Location place{write(name + "/dump.json", dump), 0, static_cast<int64_t>(rank)};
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
    if (threads > 1) {
      files.add(*pairs[order[0]]);
      page.add(*pairs[order[0]]);
    }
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
