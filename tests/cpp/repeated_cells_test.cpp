#include "tensorprobe/report/repeated_cells.h"

#include <random>

#include "scratch.h"
#include "tensorprobe/report/result_rows.h"

namespace tensorprobe {
namespace {

using Repeats = ScratchTest;

// Values that are equal, or nearly, and are spelt differently.
Json random_value(std::mt19937& random) {
  const auto one_of = [&](const Json::Array& values) { return values[random() % values.size()]; };
  const Json number = one_of({0, 0.0, -0.0, 1, 1.0, true, std::nan(""), Json()});
  if (random() % 2 == 0) return Json::Object{{"type", one_of({"int", "slice"})}, {"value", number}};
  return Json::Object{{"type", "torch.Tensor"},
                      {"dtype", one_of({"torch.float32", "torch.bool"})},
                      {"shape", Json::Array{one_of({1, 2})}},
                      {"Max", number},
                      {"md5", one_of({"0000000a", "0000000b"})},
                      {"requires_grad", one_of({false, Json()})}};
}

TEST_F(Repeats, LeaveTheTableAsItIsWithoutThem) {
  std::mt19937 random(1);
  const auto random_run = [&](const std::string& name) {
    Json::Object records;
    for (int call = 0; call < 2000; ++call) {
      const Json::Object keywords{{"src", random_value(random)}, {"dim", random_value(random)}};
      records.emplace_back(fmt::format("Module.{}.Linear.forward.0", call),
                           Json::Object{{"input_kwargs", keywords}});
    }
    return Graph(read_trace({write(name, compact_json(Json::Object{{"data", records}}))}));
  };
  const StepPair pair(random_run("target.json"), random_run("golden.json"), {}, {},
                      [](double /*done*/) {});
  for (const auto mode : {TableForm::Mode::kStatistics, TableForm::Mode::kChecksums}) {
    CsvRows plain;
    RepeatedCells repeated;
    for (size_t record = 0; record < record_count(pair); ++record) {
      write_rows(pair, {mode}, record, plain);
      write_rows(pair, {mode}, record, repeated);
    }
    EXPECT_EQ(std::ranges::count(plain.bytes(), '\n'), 4000);
    EXPECT_TRUE(repeated.rows().bytes() == plain.bytes());
  }
}

}  // namespace
}  // namespace tensorprobe
