#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/trend/dump_figures.h"

namespace tensorprobe::trend {
namespace {

// As the monitor would name it. Inputs of single calls are left out, since they repeat results.
std::optional<Series> series_of(const Record& record, const Leaf& leaf, bool has_modules) {
  constexpr std::string_view kParameters = "parameters.";
  const auto in_module = [&](std::string_view name) {
    return fmt::format("{}{}{}", record.module, record.module.empty() ? "" : ".", name);
  };
  if (record.kind == RecordKind::kParameterGradients)
    return Series{Kind::kUnreduced, 0, in_module(leaf.slot)};
  if (leaf.slot.starts_with(kParameters))
    return Series{Kind::kParameter, 0, in_module(leaf.slot.substr(kParameters.size()))};
  if (record.is_recompute && !record.is_gradient) return std::nullopt;
  const Kind kind = record.is_gradient ? Kind::kActivationGradient : Kind::kActivation;
  // A gradient record takes the gradients of the outputs, and gives those of the inputs.
  const std::string slot = (leaf.is_output == record.is_gradient ? "input" : "output") +
                           leaf.slot.substr(std::min(leaf.slot.find('.'), leaf.slot.size()));
  if (record.kind == RecordKind::kModule) return Series{kind, 0, record.module + "." + slot};
  // Fresh memory holds anything, and so does a buffer that waits for a message.
  const bool is_unset = record.name.find("empty") != std::string::npos ||
                        record.name.starts_with("Distributed.") ||
                        record.name.starts_with("MintDistributed.");
  if (has_modules || !leaf.is_output || is_unset) return std::nullopt;
  return Series{kind, 0, record.name.substr(0, record.name.rfind('.')) + "." + slot};
}

class DumpSource final : public Source {
 public:
  DumpSource(std::vector<Location> steps, Reading& reading)
      : reading_(reading), steps_(std::move(steps)) {
    place.rank = steps_.front().rank;
    first_step = steps_.front().step;
    last_step = steps_.back().step;
  }

  std::optional<Step> next() override {
    if (next_ == steps_.size()) return std::nullopt;
    const Location& location = steps_[next_++];
    Step step{location.step, place.rank};
    if (const auto trace = read_dumped_step(location, reading_.problems)) read(*trace, step.points);
    return step;
  }

 private:
  void read(const Trace& trace, std::vector<Point>& points) {
    const bool has_modules =
        std::ranges::count(trace.records, RecordKind::kModule, &Record::kind) > 0;
    std::map<Series, std::pair<int64_t, size_t>> uses;  // Their number, and the first's point.
    for_each_dumped_tensor(trace, [&](const DumpedTensor& dumped) {
      std::optional<Series> series = series_of(dumped.record, dumped.leaf, has_modules);
      if (!series) return;
      auto& [count, first] = uses.try_emplace(*series, 0, points.size()).first->second;
      const bool is_again = count++ > 0;
      if (is_again && series->kind == Kind::kParameter) return;
      // A gradient of weights is one series, as it is where micro-steps add up.
      const bool is_replaced = is_again && series->kind == Kind::kUnreduced;
      if (is_again && !is_replaced) series->name += fmt::format("#{}", count - 1);
      const TensorInfo& tensor = *dumped.leaf.tensor;
      Point& point = is_replaced ? points[first] : points.emplace_back();
      point.series = reading_.catalog.series.number_of(*series);
      point.form = reading_.catalog.forms.number_of({tensor.shape, tensor.dtype});
      point.figures = dumped.figures;
    });
  }

  Reading& reading_;
  std::vector<Location> steps_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_dump(std::vector<Location> steps, Reading& reading) {
  return steps.empty() ? nullptr : std::make_unique<DumpSource>(std::move(steps), reading);
}

}  // namespace tensorprobe::trend
