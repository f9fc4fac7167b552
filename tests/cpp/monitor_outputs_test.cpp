#include <cmath>

#include "scratch.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/monitor/outputs.h"
#include "tensorprobe/monitor/series_reader.h"

namespace tensorprobe::monitor {
namespace {

class MonitorOutputs : public ScratchTest {
 protected:
  void SetUp() override {
    ScratchTest::SetUp();
    config.output = folder;
  }

  Step step_of(int64_t number, double norm, const std::string& name = "fc.weight") {
    Point point{catalog.series.number_of({Kind::kReduced, 0, name}),
                catalog.forms.number_of({{2, 3}, "torch.float32"})};
    point.figures.set(Figure::kNorm, norm);
    point.figures.set(Figure::kMax, 1);
    return {.number = number, .points = {point}};
  }

  static std::vector<double> norms_in(const Path& path) {
    Catalog read;
    SeriesReader reader(path, read);
    std::vector<double> norms;
    for (auto step = reader.step_after(-1); step; step = reader.step_after(step->number))
      norms.push_back(*step->points.at(0).figures[Figure::kNorm]);
    return norms;
  }

  static std::string text_of(const Path& path) { return std::string(MappedFile(path).bytes()); }

  Catalog catalog;
  MonitorConfig config;
};

TEST_F(MonitorOutputs, TheViewShowsWhatWasWritten) {
  Outputs outputs(catalog, {});
  outputs.write(config, step_of(0, INFINITY, "a'); DROP TABLE steps; --"), {});
  outputs.write(config, step_of(1, NAN), {});
  Database database(outputs.folder(config) / "series.db", Database::Access::kExtend);
  Statement row(database, "SELECT step, kind, name, micro_step, shape, norm, min FROM figures");
  ASSERT_TRUE(row.next());
  EXPECT_EQ(row.text_at(1), "grad_reduced");
  EXPECT_EQ(row.text_at(2), "a'); DROP TABLE steps; --");
  EXPECT_TRUE(row.is_null(3));
  EXPECT_EQ(row.text_at(4), "[2, 3]");
  EXPECT_EQ(row.real_at(5), INFINITY);
  EXPECT_TRUE(row.is_null(6));
  ASSERT_TRUE(row.next());
  EXPECT_EQ(row.text_at(5), "NaN");
  EXPECT_FALSE(row.next());
}

TEST_F(MonitorOutputs, StepsWaitInASecondFileWhileAReaderIsInTheWay) {
  Outputs outputs(catalog, {});
  outputs.write(config, step_of(0, 1), {});
  const Path own = outputs.folder(config);
  {
    Database reader(own / "series.db", Database::Access::kRead);
    Statement unfinished(reader, "SELECT * FROM points");
    ASSERT_TRUE(unfinished.next());
    outputs.write(config, step_of(1, 2, "other"), {});
    outputs.write(config, step_of(2, 3), {});
    EXPECT_THAT(norms_in(own / "series.db"), testing::ElementsAre(1));
    EXPECT_THAT(norms_in(own / "series.waiting.db"), testing::ElementsAre(2, 3));
  }
  outputs.write(config, step_of(3, 4, "other"), {});
  EXPECT_THAT(norms_in(own / "series.db"), testing::ElementsAre(1, 2, 3, 4));
  EXPECT_FALSE(path_exists(own / "series.waiting.db"));
}

TEST_F(MonitorOutputs, AResumedRunKeepsEarlierRowsAndWidensThem) {
  config.writes_csv = true;
  config.steps_per_file = 10;
  config.digits = 2;
  Path own;
  {
    Outputs outputs(catalog, {});
    outputs.write(config, step_of(0, 0.126, "=a,b"), {});
    outputs.write(config, step_of(1, 2), {});
    own = outputs.folder(config);
  }
  config.resumed_times = {"Jan01_00-00-00", "Dec31_23-59-59"};
  config.ops = {Figure::kMax, Figure::kNorm};
  Outputs outputs(catalog, {});
  outputs.write(config, step_of(1, 3), {});
  Step missing = step_of(2, 4);
  outputs.write(config, missing, {});
  EXPECT_THAT(norms_in(own / "series.db"), testing::ElementsAre(0.126, 3, 4));
  missing.number = 3;
  missing.points[0].figures = {};
  outputs.write(config, missing, {});
  EXPECT_EQ(text_of(own / "grad_reduced_0-9.csv"), R"(vpp_stage,name,step,norm,shape,dtype,max
0,"'=a,b",0,0.13,"[2, 3]",torch.float32,
0,fc.weight,1,2.0,"[2, 3]",torch.float32,
0,fc.weight,1,3.0,"[2, 3]",torch.float32,1.0
0,fc.weight,2,4.0,"[2, 3]",torch.float32,1.0
0,fc.weight,3,,"[2, 3]",torch.float32,
)");
}

TEST_F(MonitorOutputs, AnEarlierRunIsSetAsideAndALiveOneLeftAlone) {
  config.dialect = Dialect::kSecond;
  Outputs(catalog, {}).write(config, step_of(0, 1), {});
  Outputs second(catalog, {});
  second.write(config, step_of(0, 2), {});
  Outputs third(catalog, {});
  third.write(config, step_of(0, 3), {});
  EXPECT_THAT(norms_in(folder / "previous/1/rank_0/series.db"), testing::ElementsAre(1));
  EXPECT_THAT(norms_in(folder / "rank_0/series.db"), testing::ElementsAre(2));
  EXPECT_THAT(norms_in(third.folder(config) / "series.db"), testing::ElementsAre(3));
}

TEST_F(MonitorOutputs, TheFileOfAnomaliesIsWholeAfterEveryStep) {
  config.dumps_anomalies = true;
  Outputs outputs(catalog, {.rank = 3});
  const Path path = folder / "anomaly_detected/rank3/anomaly.json";
  outputs.write(config, step_of(0, 1), {});
  EXPECT_TRUE(read_json(path).members().empty());
  for (int64_t step = 1; step < 4; ++step) {
    const Anomaly anomaly{Rule::kSpike, catalog.series[0], step, 3, 0, kWholeStep, 7, "High."};
    outputs.write(config, step_of(step, 1), {&anomaly, 1});
    EXPECT_EQ(std::ssize(read_json(path).members()), step);
  }
  EXPECT_EQ(read_json(path)["0:fc.weight/rank3/post_grad_step_2_call_7"]["message"].text(),
            "High.");
}

}  // namespace
}  // namespace tensorprobe::monitor
