#include "tensorprobe/monitor/meeting.h"

#include <gtest/gtest.h>

#include "tensorprobe/monitor/shards.h"

namespace tensorprobe::monitor {
namespace {

// Time passes only in pauses, and `meanwhile` is what the other ranks do in them.
struct World {
  std::map<std::string, std::string> values;
  double seconds = 0;
  std::function<void()> meanwhile;
};

class SharedStore final : public Store {
 public:
  explicit SharedStore(World& world) : world_(world) {}

  void set(const std::string& key, const std::string& value) override {
    world_.values[key] = value;
  }
  std::optional<std::string> get(const std::string& key) override {
    return world_.values.contains(key) ? std::optional(world_.values[key]) : std::nullopt;
  }
  void remove(const std::string& key) override { world_.values.erase(key); }
  void pause(double seconds) override {
    world_.seconds += seconds;
    if (const auto act = std::exchange(world_.meanwhile, nullptr)) act();
  }
  double now() override { return world_.seconds; }

 private:
  World& world_;
};

Meeting join(World& world, int64_t rank) {
  return {std::make_unique<SharedStore>(world), {rank, 3}};
}

Meeting::Mail echo_all(Meeting::Mail mail) {
  std::string all;
  for (const auto& entry : mail) all += entry.second;
  for (auto& entry : mail) entry.second = all;
  return mail;
}

TEST(Meeting, TheLowestRankWithAMonitorChairsAndNothingPilesUp) {
  World world;
  Meeting chair = join(world, 1);
  Meeting member = join(world, 2);
  for (int64_t round = 0; round < 5; ++round) {
    world.meanwhile = [&] { EXPECT_EQ(chair.hold(round, 30, "a", echo_all), "ab"); };
    EXPECT_EQ(member.hold(round, 30, "b", echo_all), "ab");
  }
  EXPECT_EQ(world.values.size(), 2);
  EXPECT_LT(world.seconds, 0.1);
}

TEST(Meeting, ARankThatPassesKeepsNobodyWaiting) {
  World world;
  Meeting chair = join(world, 0);
  Meeting member = join(world, 1);
  member.pass(0);
  EXPECT_EQ(chair.hold(0, 30, "a", echo_all), "a");
  chair.pass(1);
  EXPECT_EQ(member.hold(1, 30, "b", echo_all), std::nullopt);
  EXPECT_EQ(world.seconds, 0);
}

TEST(Meeting, ASilentRankIsWaitedForOnceAndMayReturn) {
  World world;
  Meeting chair = join(world, 0);
  Meeting member = join(world, 1);
  for (int64_t round = 0; round < 10; ++round) EXPECT_EQ(chair.hold(round, 30, "a", echo_all), "a");
  EXPECT_NEAR(world.seconds, 30, 1);
  world.meanwhile = [&] { chair.hold(10, 30, "a", echo_all); };
  EXPECT_EQ(member.hold(10, 30, "b", echo_all), "ab");
}

// Rank r holds r + 1 elements, each of which is r. Ranks 0 to 3 are a mesh of two by two.
std::map<int64_t, Letter> mesh_letters() {
  std::map<int64_t, Letter> letters;
  for (int64_t rank = 0; rank < 4; ++rank) {
    Holding holding{.part = {.count = rank + 1}, .splits = {0, 1}};
    holding.part.figures.set(Figure::kMean, static_cast<double>(rank));
    const Letter letter{.groups = {{rank % 2, rank % 2 + 2}, {rank / 2 * 2, rank / 2 * 2 + 1}},
                        .holdings = {holding}};
    letters[rank] = decode_letter(encode(letter));
  }
  return letters;
}

TEST(Shards, MergeOverEachAxisOfAMeshOrNotAtAll) {
  std::map<int64_t, Letter> letters = mesh_letters();
  std::map<int64_t, Reply> replies;
  merge_shards(letters, replies);
  for (int64_t rank = 0; rank < 4; ++rank) {
    ASSERT_EQ(replies[rank].wholes.size(), 1);
    EXPECT_EQ(replies[rank].wholes[0].count, 10);
    EXPECT_DOUBLE_EQ(replies[rank].wholes[0].figures[Figure::kMean].value_or(0), 2);
  }
  letters.erase(3);
  replies.clear();
  merge_shards(letters, replies);
  EXPECT_TRUE(replies.empty());
}

}  // namespace
}  // namespace tensorprobe::monitor
