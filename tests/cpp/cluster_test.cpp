#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <map>
#include <random>

#include "scratch.h"
#include "tensorprobe/cluster/finished_work.h"
#include "tensorprobe/cluster/sharing.h"
#include "tensorprobe/cluster/vigil.h"
#include "tensorprobe/compare/finding_json.h"

namespace tensorprobe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using SurveyTest = ScratchTest;
using FinishedWorkTest = ScratchTest;

struct Board {
  std::mutex mutex;
  std::map<std::string, std::string> values;
};

class BoardStore final : public KeyStore {
 public:
  explicit BoardStore(Board& board) : board_(board) {}

  void set(const std::string& key, const std::string& value) override {
    EXPECT_LT(value.size(), size_t{8} << 20);
    const std::scoped_lock lock(board_.mutex);
    board_.values[key] = value;
  }
  std::optional<std::string> get(const std::string& key) override {
    const std::scoped_lock lock(board_.mutex);
    const auto found = board_.values.find(key);
    return found == board_.values.end() ? std::nullopt : std::optional(found->second);
  }
  void remove(const std::string& key) override {
    const std::scoped_lock lock(board_.mutex);
    board_.values.erase(key);
  }

 private:
  Board& board_;
};

// Each worker is a thread.
void run_crew(size_t count, const std::function<void(Crew&)>& work) {
  Board board;
  std::vector<std::future<void>> workers;
  workers.reserve(count);
  for (size_t number = 0; number < count; ++number) {
    workers.push_back(std::async(std::launch::async, [&, number] {
      const Launch launch{
          .number = number, .count = count, .node = number, .connect = [&](double /*seconds*/) {
            return std::make_unique<BoardStore>(board);
          }};
      Vigil vigil(launch, [](const std::string& /*trouble*/) {});
      Crew crew(launch, &vigil);
      work(crew);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

void put_dump(const Path& folder, std::string_view text = "{}") {
  make_folders(folder);
  write_file(folder / "dump.json", text);
}

auto places_of(const Layout& layout) {
  std::vector<std::tuple<int64_t, int64_t, int>> places;
  places.reserve(layout.locations.size());
  for (const Location& one : layout.locations)
    places.emplace_back(one.step, one.rank, one.extra_process);
  return places;
}

TEST(Crew, CarriesAnyBytes) {
  const std::vector<std::string> texts{"", std::string("3:\0\xff", 4), std::string(9 << 20, 'x'),
                                       "absent"};
  run_crew(texts.size(), [&](Crew& crew) {
    EXPECT_TRUE(crew.all_gather(texts[crew.number()]) == texts);
    EXPECT_TRUE(crew.scatter(crew.is_leader() ? texts : std::vector<std::string>()) ==
                texts[crew.number()]);
    EXPECT_EQ(crew.gather("a").size(), crew.is_leader() ? texts.size() : 0);
  });
}

TEST(Crew, NamesTheWorkerThatDisagrees) {
  run_crew(3, [](Crew& crew) {
    EXPECT_THAT(
        [&] { crew.agree_on("options", crew.number() == 2 ? "--b" : "--a"); },
        testing::ThrowsMessage<CrewError>(testing::ContainsRegex("worker 2 on .* has --b")));
  });
}

TEST_F(SurveyTest, IsThatOfOneDiskHoweverTheFoldersAreSpread) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::filesystem::remove_all(folder);
    std::mt19937 random(seed);
    const size_t nodes = 2 + seed % 3;
    const auto node = [&](size_t number) { return folder / fmt::format("node{}", number % nodes); };
    for (const char* name : {"rank0", "rank1", "rank2", "rank10", "proc77", "proc8"}) {
      size_t home = random();
      for (const char* step : {"step0", "step1", "step2"}) {
        if (random() % 6 == 0) ++home;
        make_folders(node(home) / step);
        make_folders(folder / "all" / step);
        if (random() % 3 == 0) continue;
        put_dump(folder / "all" / step / name);
        put_dump(node(home) / step / name);
        if (random() % 4 == 0) put_dump(node(home + 1) / step / name);
      }
    }
    const auto expected = places_of(find_layout(folder / "all"));
    run_crew(2 * nodes, [&](Crew& crew) {
      const Survey seen = survey(crew, node(crew.number() / 2));
      EXPECT_EQ(places_of(seen.layout), expected) << seed;
      EXPECT_THAT(seen.problems, ElementsAre());
      const Shares shares(crew, seen);
      std::vector<size_t> readers;
      for (const Location& location : seen.layout.locations) {
        readers.push_back(reader_of(location, seen, shares));
        if (readers.back() != crew.number()) continue;
        EXPECT_THAT(location.dump_file.string(), testing::StartsWith(node(crew.number() / 2)));
      }
      crew.agree_on("shares", to_wire(readers));
    });
  }
}

TEST_F(SurveyTest, SharesAreEvenWhereAllSeeAll) {
  for (int rank = 0; rank < 11; ++rank) put_dump(folder / fmt::format("step0/rank{}", rank));
  run_crew(5, [&](Crew& crew) {
    const bool is_blind = crew.number() == 0;
    const Survey seen = survey(crew, folder / (is_blind ? "nowhere" : "."));
    const Shares shares(crew, seen);
    const auto own = std::ranges::count_if(seen.layout.locations, [&](const Location& location) {
      return shares.worker_of(location) == crew.number();
    });
    EXPECT_TRUE(is_blind ? own == 0 : own == 2 || own == 3) << own;
    EXPECT_THAT(seen.warnings, ElementsAre(HasSubstr("worker 0")));
  });
}

TEST_F(SurveyTest, ReportsCopiesThatDiffer) {
  put_dump(folder / "0/step0/rank0");
  put_dump(folder / "1/step0/rank0", "{\"data\": {}}");
  run_crew(2, [&](Crew& crew) {
    EXPECT_THAT(survey(crew, folder / std::to_string(crew.number())).problems,
                ElementsAre(HasSubstr("different recordings of step 0 of rank 0")));
  });
}

TEST_F(FinishedWorkTest, IsFoundOnlyIfWholeAndOfTheSameInputs) {
  const Launch launch;
  const Crew crew(launch, nullptr);
  const Location location{folder / "rank0/dump.json"};
  put_dump(folder / "rank0");
  const FinishedWork work(crew, folder / "out", "check", "--a");
  const std::string stamp = stamp_of(location);
  work.keep("entry", stamp, "result");
  EXPECT_EQ(work.find("entry", stamp_of(location)), "result");
  EXPECT_FALSE(FinishedWork(crew, folder / "out", "check", "--b").find("entry", stamp));
  EXPECT_FALSE(FinishedWork(Crew(), folder / "out", "check", "--a").find("entry", stamp));
  make_folders(folder / "rank0/dump_tensor_data");
  write_file(folder / "rank0/dump_tensor_data/a.pt", "");
  EXPECT_FALSE(work.find("entry", stamp_of(location)));

  const Path file = folder / "out/finished_work/check/entry";
  for (uintmax_t size = std::filesystem::file_size(file); size-- > 0;) {
    std::filesystem::resize_file(file, size);
    EXPECT_FALSE(work.find("entry", stamp)) << size;
  }
}

TEST(Wire, KeepsAllOfAFinding) {
  Finding finding{FindingKind::kCollective,
                  "a.0.forward",
                  "op",
                  "m",
                  Phase::kBackward,
                  3,
                  1023,
                  {"model.py", 41, "forward", "x = \"y\"\n"},
                  "message",
                  0.1,
                  INFINITY,
                  1e-300};
  finding.place = {"step3/rank1023", SIZE_MAX, true};
  finding.exhibits.push_back(
      {"output.0", {"a.pt", {.type = "torch.Tensor", .dtype = "torch.float16", .shape = {2, 3}}}});
  finding.consequences.ranks = {1, 5};
  finding.causes = {4, 2};
  const auto copy = from_wire<Finding>(inflated(deflated(to_wire(finding))));
  EXPECT_EQ(to_wire(copy), to_wire(finding));
  EXPECT_EQ(copy.source.code, finding.source.code);
  EXPECT_EQ(copy.error_out, INFINITY);
  EXPECT_EQ(copy.allowed, 1e-300);
  EXPECT_EQ(copy.place.index, SIZE_MAX);
  EXPECT_EQ(copy.exhibits.at(0).target.info.shape, (Shape{2, 3}));
  EXPECT_THAT(copy.consequences.ranks, ElementsAre(1, 5));
  EXPECT_THROW(from_wire<Finding>(to_wire(finding.place)), Error);
}

}  // namespace
}  // namespace tensorprobe
