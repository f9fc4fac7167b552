#include <cmath>

#include "scratch.h"
#include "tensorprobe/capture/recorder.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe {
namespace {

using enum RecordKind;

TEST(Names, AreParsedBackIntoTheirParts) {
  const auto check = [](RecordKind kind, const char* subject, const char* path, bool is_gradient) {
    const std::string name = record_name(kind, name_stem(kind, subject, path), 12, is_gradient);
    const ParsedName parsed = parse_name(name);
    EXPECT_EQ(std::tie(parsed.kind, parsed.subject, parsed.path, parsed.is_gradient),
              std::tie(kind, subject, path, is_gradient))
        << name;
  };
  check(kCall, "Tensor.__add__", "", true);
  check(kCall, "custom.forward", "", false);
  check(kModule, "Linear", "layers.0.backward.3", false);
  check(kModule, "Root", "", true);
  check(kParameterGradients, "Linear", "layers.0", false);
  check(kInputs, "Root", "1", false);
}

TEST(SourceLine, IsTheInnermostOutsideTheFramework) {
  const SourceLine source =
      source_line({frame_text({"/env/site-packages/torch/nn/functional.py", 9, "relu", "x"}),
                   frame_text({"/my, line 3/model.py", 41, "forward", "f(a, in b)"})});
  EXPECT_EQ(short_location(source), "model.py:41");
  EXPECT_EQ(source.code, "f(a, in b)");
}

class Recording : public ScratchTest {
 protected:
  void record(Recorder& recorder, const std::vector<float>& values) {
    const CallPtr call = recorder.begin({kCall, "Torch.f", "torch.f"}, nullptr);
    TensorSource source{
        std::make_shared<TensorInfo>(TensorInfo{
            .type = "torch.Tensor", .dtype = "torch.float32", .shape = {2}, .strides = {1}}),
        DType::kFloat32, reinterpret_cast<const std::byte*>(values.data())};
    recorder.add_tensor(*call, "output.0", Role::kResult, source);
    call->record.outputs.push_back({source.info});
    call->record.stack = recorder.output().add_stack({"frame"});
    recorder.finish(*call);
  }

  ConfigSource config() const {
    return {std::nullopt, {Json::Object{{"dump_path", folder.string()}}}};
  }
  Trace read() const { return read_trace(find_layout(folder).locations.at(0)); }
};

TEST_F(Recording, ComesBackAsItWasWritten) {
  Recorder recorder(config());
  ASSERT_TRUE(recorder.start({.rank = 3}));
  record(recorder, {2.5F, -INFINITY});
  recorder.go_to_step(1);
  EXPECT_EQ(find_layout(folder).locations.at(0).rank, 3);
  const Trace trace = read();
  EXPECT_THAT(trace.problems, testing::IsEmpty());
  ASSERT_EQ(trace.records.size(), 1U);
  EXPECT_EQ(trace.stacks.at(trace.records[0].stack), Frames{"frame"});
  const TensorInfo& tensor = *leaves(trace.records[0]).at(0).tensor;
  EXPECT_EQ(tensor.min, Number(-double{INFINITY}));
  EXPECT_EQ(tensor.kept_norm, 2.5);
  EXPECT_EQ(sketch_norm(tensor.sketch), 2.5);
  EXPECT_EQ(sketch_norm(tensor.positions), 1);
}

TEST_F(Recording, AJournalThatIsNewerThanTheFilesWins) {
  Recorder recorder(config());
  recorder.start({});
  record(recorder, {1, 2});
  recorder.stop();
  EXPECT_THAT(read().problems, testing::IsEmpty());
  record(recorder, {3, 4});
  recorder.abandon();
  EXPECT_EQ(read().records.size(), 2U);
  EXPECT_THAT(read().problems, testing::ElementsAre(testing::HasSubstr("did not finish")));
}

TEST_F(Recording, AJournalTornAnywhereKeepsItsWholeRecords) {
  Recorder recorder(config());
  recorder.start({});
  for (int call = 0; call < 3; ++call) record(recorder, {1, 2});
  recorder.stop();
  const Path journal = folder / "step0/rank0" / kJournalFile;
  const std::string text(MappedFile(journal).bytes());
  for (size_t size = text.size() - 1; size > text.find('\n'); size -= 1) {
    std::filesystem::resize_file(journal, size);
    size_t whole = 0;
    for (size_t at = text.find("\nrecord");
         at != std::string::npos && text.find('\n', at + 1) < size;
         at = text.find("\nrecord", at + 1)) {
      ++whole;
    }
    ASSERT_EQ(read().records.size(), whole) << size;
  }
}

}  // namespace
}  // namespace tensorprobe
