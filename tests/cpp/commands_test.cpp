// The commands on the samples, in this process, so that the sanitizers see them from end to end.

#include "scratch.h"
#include "tensorprobe/cli/cli.h"

namespace tensorprobe {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

std::string sample(const std::string& name) { return TENSORPROBE_TEST_FOLDER "/samples/" + name; }

class CommandTest : public ScratchTest {
 protected:
  // What it prints.
  std::string run(Words arguments, ExitStatus expected) {
    if (arguments[0] != "show") arguments.insert(arguments.end(), {"-o", folder / "output"});
    testing::internal::CaptureStdout();
    const int status = run_cli(arguments, {});
    std::string printed = testing::internal::GetCapturedStdout();
    EXPECT_EQ(status, expected) << printed;
    return printed;
  }

  // Several steps and ranks keep several threads busy.
  std::string job_of(const std::string& name) const {
    for (int place = 0; place < 12; ++place) {
      const Path rank = folder / name / fmt::format("step{}/rank{}", place / 4, place % 4);
      make_folders(rank);
      std::filesystem::copy(sample("v1/" + name + "/step0/rank0"), rank,
                            std::filesystem::copy_options::recursive);
    }
    return folder / name;
  }
};

TEST_F(CommandTest, ComparesManyRanks) {
  const Words command{"compare", job_of("target"), job_of("golden"), "--xlsx"};
  EXPECT_THAT(run(command, kSomethingFound), HasSubstr("Functional.gelu.0.forward"));
}

TEST_F(CommandTest, ComparesEachKindOfRecording) {
  run({"compare", sample("v1/golden"), sample("v1/golden"), "--exact"}, kNothingFound);
  run({"compare", sample("v1/killed"), sample("v1/golden")}, kCouldNotJudge);
  run({"compare", sample("v1/mindspore_target"), sample("v1/mindspore_golden")}, kSomethingFound);
  run({"compare", sample("v1/native"), sample("v1/single")}, kSomethingFound);
  run({"compare", sample("v1/sharded"), sample("v1/single")}, kNothingFound);
}

TEST_F(CommandTest, SearchesAndShowsManyRanks) {
  const std::string job = job_of("golden");
  EXPECT_THAT(run({"find-nan", job}, kNothingFound), HasSubstr("clean"));
  EXPECT_THAT(run({"report", job}, kNothingFound), HasSubstr("report.html"));
  EXPECT_THAT(run({"show", job, "--name", "gelu"}, kNothingFound), HasSubstr("gelu"));
}

TEST_F(CommandTest, ReadsTensorFiles) {
  const std::string file = "/step0/rank0/dump_tensor_data/Functional.gelu.0.forward.output.0.pt";
  const std::string golden = sample("v1/golden" + file);
  run({"convert", golden, "--type", "safetensors"}, kNothingFound);
  run({"show", sample("v1/target" + file), golden, "--atol", "0", "--rtol", "0"}, kSomethingFound);
  run({"compare-checkpoints", sample("v1/target" + file), golden}, kSomethingFound);
}

TEST_F(CommandTest, ReadsSnapshotsAndSeries) {
  run({"check-config", sample("snapshot_v1/target.zip"), sample("snapshot_v1/golden.zip")},
      kSomethingFound);
  std::filesystem::copy(sample("series_v1"), folder / "series");
  run({"trend", folder / "series"}, kSomethingFound);
}

}  // namespace
}  // namespace tensorprobe
