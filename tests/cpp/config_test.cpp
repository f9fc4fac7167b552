#include "tensorprobe/capture/config.h"

#include "scratch.h"
#include "tensorprobe/capture/config_source.h"

namespace tensorprobe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ConfigTest : public ScratchTest {
 protected:
  Config load(std::string_view text, const Json& arguments = {}) const {
    return make_config(read_settings(write("config.json", text)), {arguments, "arguments"});
  }
};

TEST_F(ConfigTest, ReadsWhatPeopleTypeAndEditorsSave) {
  const Config config = load(
      "\xEF\xBB\xBF{ // a comment\r\n \"dump_path\": \"/a//b \\\"#数据\", /* another */\r\n"
      "\"task\": \"tensor\", \"step\": [0, \"4 - 6\",], # and one more\r\n"
      "\"tensor\": {\"list\": [\"gelu\"], \"summary_mode\": \"md5\", \"scope\": []},\r\n}");
  EXPECT_EQ(config.dump_path, "/a/b \"#数据");
  EXPECT_THAT(config.list, ElementsAre("gelu"));
  EXPECT_EQ(config.summary_mode, SummaryMode::kCrc);
  EXPECT_THAT(config.warnings, ElementsAre());
  for (int64_t step = 0; step < 9; ++step) {
    EXPECT_EQ(config.steps.contains(step), step == 0 || (step >= 4 && step <= 6));
    EXPECT_TRUE(config.ranks.contains(step));
  }
}

TEST_F(ConfigTest, ArgumentsOverrideTheFile) {
  const Config config =
      load(R"({"task": "structure", "level": "L0", "tensor": {"list": ["a"]}})",
           Json::Object{{"task", "tensor"}, {"dump_path", "out"}, {"level", Json()}});
  EXPECT_EQ(config.level, Level::kL0);
  EXPECT_EQ(config.dump_path, std::filesystem::current_path() / "out");
  EXPECT_THAT(config.list, ElementsAre("a"));
}

TEST_F(ConfigTest, NoSettingIsIgnoredSilently) {
  const Config config = load(R"({"dump_path": "a", "levle": "mix", "list": ["x"], "zzz": 1,
      "statistics": {"sumary_mode": "md5", "step": [1], "device": "b", "nfs_path": "b"}})");
  EXPECT_THAT(config.warnings,
              ElementsAre(HasSubstr(R"(did you mean "level"?)"),
                          HasSubstr(R"(inside "statistics")"), testing::EndsWith("no such setting"),
                          HasSubstr(R"("summary_mode"?)"), HasSubstr("at the top level"),
                          HasSubstr("does not support"), HasSubstr(R"(need "online_run_ut")")));
  EXPECT_THAT([&] { load(R"({"dump_paht": "a"})"); }, fails_with(R"(did you mean "dump_path"?)"));
}

TEST_F(ConfigTest, LiveChecksTakeCountsAndAPath) {
  const Config overflow = load(R"({"dump_path": "a", "task": "overflow_check",
      "overflow_check": {"overflow_nums": -1.0, "check_mode": "all"}})");
  EXPECT_EQ(overflow.overflow_nums, kNoLimit);
  EXPECT_THAT(overflow.warnings, ElementsAre());
  const Config bench = load(
      R"({"dump_path": "a", "task": "tensor", "tensor": {"bench_path": "b", "diff_nums": "3"}})");
  EXPECT_EQ(bench.bench_path, std::filesystem::current_path() / "b");
  EXPECT_EQ(bench.diff_nums, 3);
  EXPECT_THAT(
      load(R"({"dump_path": "a", "statistics": {"overflow_nums": 2, "diff_nums": 2}})").warnings,
      ElementsAre(HasSubstr(R"(needs the task "overflow_check")"),
                  HasSubstr(R"(needs "bench_path")")));
}

TEST_F(ConfigTest, LiveChecksRefuseWhatTheyCannotUse) {
  const auto given = [](const Json::Object& arguments) {
    return [arguments] { make_config({}, {arguments, "run"}); };
  };
  for (const Json& bad : Json::Array{0, -2, 1.5, true, "many"}) {
    EXPECT_THAT(given({{"diff_nums", bad}}), fails_with("or -1 for no limit"));
  }
  EXPECT_THAT(given({{"task", "nan_check"}, {"level", "debug"}}), fails_with("needs the level"));
  EXPECT_THAT(given({{"bench_path", "b"}, {"data_mode", Json::Array{"input"}}}),
              fails_with("both inputs and outputs"));
  EXPECT_THAT(given({{"bench_path", "."}, {"dump_path", "./"}}), fails_with("would displace"));
}

TEST_F(ConfigTest, SizesHaveUnits) {
  const auto budget = [&](const Json& size) {
    return make_config({}, {Json::Object{{"disk_budget", size}}}).disk_budget;
  };
  EXPECT_EQ(budget(4096), 4096U);
  EXPECT_EQ(budget("1.5 kb"), 1500U);
  EXPECT_EQ(budget("2GiB"), 2ULL << 30);
  EXPECT_EQ(budget("3M"), 3'000'000U);
  for (const char* bad : {"", "GB", "-1MB", "5 parsecs", "1e30"}) {
    EXPECT_THAT([&] { budget(bad); }, fails_with("must be a size")) << bad;
  }
}

TEST_F(ConfigTest, AWatchedFileKeepsRemovedKeysAndFailsSafe) {
  ConfigSource source(write("c.json", R"({"dump_path": "a", "dump_enable": true, "level": "L0"})"),
                      {});
  EXPECT_FALSE(source.refresh());
  write("c.json", R"({"step": [3]})");
  EXPECT_TRUE(source.refresh());
  EXPECT_EQ(source.config().level, Level::kL0);
  EXPECT_EQ(source.config().steps.text(), "3");
  write("c.json", R"({"step": [)");
  EXPECT_TRUE(source.refresh());
  EXPECT_EQ(source.config().dump_enable, false);
  write("c.json", R"({"step": [10]})");
  EXPECT_TRUE(source.refresh());
  EXPECT_EQ(source.config().dump_enable, true);

  ConfigSource unwatched(write("d.json", R"({"dump_path": "a"})"), {});
  write("d.json", R"({"dump_path": "a", "dump_enable": false})");
  EXPECT_FALSE(unwatched.refresh());
}

TEST_F(ConfigTest, RefusalsNameTheFileTheKeyAndTheValue) {
  const auto loading = [&](const char* text) { return [this, text] { load(text); }; };
  EXPECT_THAT(loading(R"({"dump_path": "a", "step": ["3-1"]})"),
              fails_with("config.json: \"step\""));
  EXPECT_THAT(loading(R"({"dump_path": "a", "rank": [-1]})"), fails_with("not [-1]"));
  EXPECT_THAT(loading(R"({"dump_path": "a", "statistics": {"list": "x"}})"), fails_with("a list"));
  EXPECT_THAT(loading(R"({"level": "mix"})"), fails_with("\"dump_path\" is missing"));
  EXPECT_THAT(loading(R"({"dump_path": "a", "level": "L2"})"), fails_with(R"(needs a "list")"));
  EXPECT_THAT(loading(R"({"dump_path": "a", "statistics": {"data_mode": ["all", "input"]}})"),
              fails_with("without it"));
  EXPECT_THAT(loading(R"({"dump_path": "a", "statistics": {"slice": [{"dims": 0}]}})"),
              fails_with(R"(did you mean "dim"?)"));
  EXPECT_THAT(loading("\xFF\xFE{"), fails_with("UTF-16"));
}

}  // namespace
}  // namespace tensorprobe
