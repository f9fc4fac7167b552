#include "tensorprobe/capture/config.h"

#include "scratch.h"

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
  const Config config =
      load(R"({"dump_path": "a", "levle": "mix", "statistics": {"scope": ["x"]}})");
  EXPECT_THAT(config.warnings,
              ElementsAre(HasSubstr("\"levle\" is ignored"), HasSubstr("\"scope\" is ignored")));
}

TEST_F(ConfigTest, RefusalsNameTheFileTheKeyAndTheValue) {
  const auto loading = [&](const char* text) { return [this, text] { load(text); }; };
  EXPECT_THAT(loading(R"({"dump_path": "a", "step": ["3-1"]})"),
              fails_with("config.json: \"step\""));
  EXPECT_THAT(loading(R"({"dump_path": "a", "rank": [-1]})"), fails_with("not [-1]"));
  EXPECT_THAT(loading(R"({"dump_path": "a", "statistics": {"list": "x"}})"), fails_with("a list"));
  EXPECT_THAT(loading(R"({"level": "mix"})"), fails_with("\"dump_path\" is missing"));
  EXPECT_THAT(loading("\xFF\xFE{"), fails_with("UTF-16"));
}

}  // namespace
}  // namespace tensorprobe
