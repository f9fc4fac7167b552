// The shared library, through its public header.

#include "tensorprobe/native.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <thread>

#include "scratch.h"
#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/recording/trace.h"

namespace tensorprobe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::array<float, 6> kValues{1, 2, 3, 4, 5, 6};

native::Tensor values() { return {kValues.data(), {2, 3}}; }

const TensorInfo& tensor_of(const Record& record) { return *leaves(record).at(0).tensor; }

std::vector<std::string> names_in(const Trace& trace) {
  std::vector<std::string> names;
  names.reserve(trace.records.size());
  for (const Record& record : trace.records) names.push_back(record.name);
  return names;
}

class Native : public ScratchTest {
 protected:
  std::string dump() const { return folder / "dump"; }
  Trace read(size_t step = 0) const { return read_trace(find_layout(dump()).locations.at(step)); }
};

TEST_F(Native, NestsScopesAndNamesTheirLines) {
  int line = 0;
  {
    native::Recorder recorder(dump());
    native::Scope block = recorder.scope("block");
    recorder.scope("fc").input(values()).output(values());
    line = __LINE__ - 1;
    recorder.scope("block.fc").output(values());
    recorder.save("scores", values());
    block.close();
    block.output(values());
    recorder.scope().output(values());
  }
  const Trace trace = read();
  EXPECT_THAT(trace.problems, IsEmpty());
  EXPECT_THAT(names_in(trace),
              ElementsAre("Module.block.fc.Scope.forward.0", "Module.block.fc.Scope.forward.1",
                          "Saved.scores.0.forward", "Module.block.Scope.forward.0",
                          "Module.Scope.forward.0"));
  EXPECT_EQ(trace.records[2].parent, "Module.block.Scope.forward.0");
  const Frames& frames = trace.stacks.at(static_cast<size_t>(trace.records[0].stack));
  EXPECT_EQ(frames.size(), 2);
  EXPECT_EQ(short_location(source_line(frames)), "native_test.cpp:" + std::to_string(line));
}

TEST_F(Native, ReadsEachDtypeAndAnyStrides) {
  const std::array<uint16_t, 2> halves{0x3C00, 0x4000};
  const std::array<uint8_t, 2> bytes{0x38, 0x40};
  const std::array<long long, 2> wide{-1, 2};
  const std::array<std::complex<float>, 1> complex{{{3, 4}}};
  {
    native::Recorder recorder(dump());
    recorder.save("a", {halves.data(), native::DType::kFloat16, {2}});
    recorder.save("b", {halves.data(), native::DType::kBFloat16, std::vector<int>{1}});
    recorder.save("c", {bytes.data(), native::DType::kFloat8E4M3FN, {bytes.size()}});
    recorder.save("d", {bytes.data(), {2}});
    recorder.save("e", {halves.data(), {}});
    recorder.save("f", {wide.data(), {1, 2}});
    recorder.save("g", {complex.data(), {1}});
    recorder.save("column", {&kValues[4], {2}, {-3}});
  }
  std::vector<std::pair<std::string, double>> found;
  for (const Record& record : read().records)
    found.emplace_back(tensor_of(record).dtype, to_double(*tensor_of(record).mean));
  using testing::Pair;
  EXPECT_THAT(
      found, ElementsAre(Pair("float16", 1.5), Pair("bfloat16", 0x1p-7), Pair("float8_e4m3fn", 1.5),
                         Pair("uint8", 60), Pair("uint16", 0x3C00), Pair("int64", 0.5),
                         Pair("complex64", 5), Pair("float32", 3.5)));
}

TEST_F(Native, MarksWhatItCannotReadAndGoesOn) {
  const float* const nowhere = nullptr;
  {
    native::Recorder recorder(dump());
    recorder.scope("null").output({nowhere, {2}});
    recorder.save("negative", {kValues.data(), {-1}});
    recorder.save("strides", {kValues.data(), {2, 3}, {1}});
    recorder.save("part", values().part_of({2, 3}, {1, 0}));
    recorder.save("dtype", {kValues.data(), static_cast<native::DType>(200), {1}});
    recorder.save("empty", {nowhere, {0, 3}});
  }
  const Trace trace = read();
  EXPECT_THAT(trace.problems,
              ElementsAre(HasSubstr("output.0 of Module.null.Scope at native_test.cpp:"),
                          HasSubstr("Saved.negative"), HasSubstr("its strides are [1]"),
                          HasSubstr("does not lie within"), HasSubstr("dtype is unknown")));
  EXPECT_EQ(trace.records.back().name, "Saved.empty.0.forward");
}

TEST_F(Native, DoesNothingWithoutUsableSettings) {
  native::Recorder idle;
  idle.scope("a").output(values());
  EXPECT_EQ(std::pair(idle.is_recording(), idle.error().empty()), std::pair(false, true));
  native::Recorder refused({.dump_path = dump(), .task = "tensors"});
  refused.save("a", values());
  refused.step();
  EXPECT_THAT(std::string(refused.error()), HasSubstr("task"));
  EXPECT_FALSE(path_exists(dump()));
  EXPECT_NE(native::Recorder(write("file", "").string() + "/dump").error(), "");
}

TEST_F(Native, FollowsTheConfigAndCarriesScopesAcrossSteps) {
  const Path config = write("config.json", R"({"task": "tensor", "level": "debug", "step": [1, 2],
                                               "tensor": {"list": ["fc"]}})");
  {
    native::Recorder recorder({.dump_path = dump(), .config_path = config, .rank = 3});
    const native::Scope model = recorder.scope("model");
    for (int step = 0; step < 4; ++step) {
      EXPECT_EQ(recorder.is_recording(), step == 1 || step == 2);
      EXPECT_FALSE(recorder.scope("norm").is_recording());
      recorder.scope("fc").output(values());
      recorder.step();
    }
  }
  const Layout layout = find_layout(dump());
  ASSERT_EQ(layout.locations.size(), 2);
  EXPECT_EQ(std::pair(layout.locations[1].step, layout.locations[1].rank), std::pair(2L, 3L));
  const Trace trace = read(1);
  EXPECT_THAT(names_in(trace), ElementsAre("Module.model.fc.Scope.forward.0"));
  EXPECT_TRUE(path_exists(trace.tensor_path(tensor_of(trace.records[0]))));
}

TEST_F(Native, GivesEachThreadItsOwnScopes) {
  constexpr int kCalls = 50;
  {
    native::Recorder recorder(dump());
    std::vector<std::jthread> threads;
    for (const char* name : {"a", "b", "c"}) {
      threads.emplace_back([&recorder, name] {
        const native::Scope outer = recorder.scope(name);
        for (int call = 0; call < kCalls; ++call) recorder.scope("fc").output(values());
      });
    }
  }
  std::map<std::string, int> calls;
  for (const Record& record : read().records) ++calls[record.module];
  EXPECT_EQ(
      calls,
      (std::map<std::string, int>{
          {"a", 1}, {"a.fc", kCalls}, {"b", 1}, {"b.fc", kCalls}, {"c", 1}, {"c.fc", kCalls}}));
}

TEST_F(Native, LeavesAllThatCameBeforeACrash) {
  const auto crash = [&] {
    native::Recorder recorder(dump());
    recorder.scope("first").output(values());
    native::Scope fatal = recorder.scope("fatal");
    fatal.input(values());
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(crash(), testing::KilledBySignal(SIGKILL), "");
  const Trace trace = read();
  EXPECT_FALSE(trace.is_finished);
  EXPECT_THAT(names_in(trace),
              ElementsAre("Module.first.Scope.forward.0", "Module.fatal.Scope.forward.0"));
}

TEST_F(Native, IsUnfinishedAfterAnException) {
  const auto run = [&] {
    native::Recorder recorder(dump());
    recorder.save("a", values());
    fail("the engine gives up");
  };
  EXPECT_THAT(run, fails_with("gives up"));
  EXPECT_FALSE(read().is_finished);
}

TEST_F(Native, IgnoresAForkedChildAndAScopeThatOutlivesIt) {
  auto recorder = std::make_unique<native::Recorder>(dump());
  native::Scope scope = recorder->scope("parent");
  if (const pid_t child = fork(); child == 0) {
    recorder->save("child", values());
    scope.close();
    recorder.reset();
    _exit(0);
  } else {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  scope.input(values());
  recorder.reset();
  scope.output(values());
  const Trace trace = read();
  EXPECT_THAT(trace.problems, IsEmpty());
  EXPECT_THAT(names_in(trace), ElementsAre("Module.parent.Scope.forward.0"));
}

TEST_F(Native, LeavesTheEnginesArithmeticAlone) {
  const std::array<float, 3> broken{INFINITY, -INFINITY, NAN};
  {
    native::Recorder recorder(dump());
    std::feclearexcept(FE_ALL_EXCEPT);
    const int traps = feenableexcept(FE_INVALID | FE_OVERFLOW) < 0 ? 0 : fegetexcept();
    recorder.save("broken", {broken.data(), {3}});
    EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), 0);
    EXPECT_EQ(fegetexcept(), traps);
    fedisableexcept(FE_ALL_EXCEPT);
  }
  EXPECT_EQ(tensor_of(read().records.at(0)).nan_count, 1);
}

}  // namespace
}  // namespace tensorprobe
