#include "tensorprobe/monitor/series_reader.h"
#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {
namespace {

class DatabaseSource final : public Source {
 public:
  DatabaseSource(const Path& file, Reading& reading) : reader_(file, reading.catalog) {}

  bool begin() {
    const auto steps = reader_.place() ? reader_.steps() : std::nullopt;
    if (!steps) return false;
    std::tie(first_step, last_step) = *steps;
    place = *reader_.place();
    writers = reader_.place()->writers;
    rules = reader_.rules();
    has_anomalies = reader_.has_anomalies();
    return true;
  }

  // A job that still runs may write faster than this reads, so the end is the one at the start.
  std::optional<Step> next() override {
    if (number_ >= last_step) return std::nullopt;
    std::optional<Step> step = reader_.step_after(number_);
    if (step) number_ = step->number;
    return step;
  }

  std::vector<Anomaly> anomalies_until(int64_t step) override {
    return reader_.anomalies_until(step);
  }

 private:
  SeriesReader reader_;
  int64_t number_ = -1;
};

}  // namespace

std::unique_ptr<Source> open_database(const Path& file, Reading& reading) {
  auto source = std::make_unique<DatabaseSource>(file, reading);
  return source->begin() ? std::move(source) : nullptr;
}

}  // namespace tensorprobe::trend
