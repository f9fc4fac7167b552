#include "tensorprobe/check/free_benchmark.h"

#include <fmt/core.h>

#include <cmath>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kTableFile = "free_benchmark.csv";
// A gradient is also made of what the forward pass has rounded and saved.
constexpr double kBackwardSlack = 3;

}  // namespace

void FreeBenchmark::begin_step(const Path& folder, int64_t step, int64_t rank) {
  if (folder == folder_) return;
  folder_ = folder;
  step_ = step;
  rank_ = rank;
  ++steps_begun_;
  table_.reset();
}

Preheat& FreeBenchmark::preheat_of(std::string_view record, DType dtype) {
  const std::pair key(std::string(parse_name(record).subject), dtype);
  return preheats_.try_emplace(key, options_.preheat_steps, options_.most_samples).first->second;
}

bool FreeBenchmark::takes_sample(std::string_view record, DType dtype) {
  return options_.preheats && preheat_of(record, dtype).takes_sample(steps_begun_ - 1);
}

void FreeBenchmark::add_sample(std::string_view record, DType dtype, double change,
                               double change_on_cpu) {
  preheat_of(record, dtype)
      .add_sample(change, change_on_cpu <= change_limit(dtype, Perturbation::kToCpu, 0));
}

bool FreeBenchmark::judge(const MovedOutput& output) {
  ++checked_;
  double limit = change_limit(output.dtype, options_.perturbation, output.input_change);
  if (output.is_backward) limit *= kBackwardSlack;
  if (options_.preheats) limit = std::max(limit, preheat_of(output.record, output.dtype).limit());
  if (output.change <= limit) return false;
  ++flagged_;
  if (announced_.emplace(parse_name(output.record).subject).second) {
    const std::string how = std::isfinite(output.change)
                                ? fmt::format("moves by {:.3g}%, where {:.3g}% would pass",
                                              100 * output.change, 100 * limit)
                                : "has a NaN or Inf in only one of the two runs";
    warn(fmt::format("free benchmark: with {}, {} ({}) {}",
                     perturbation_name(options_.perturbation), output.record, output.source, how));
  }
  CsvRows rows;
  if (!table_) {
    table_.emplace(folder_ / kTableFile);
    for (const char* title : {"rank", mode_title_.c_str(), "stage", "step", "api_name", "max_rel",
                              "dtype", "shape", "output_index", "limit", "source"}) {
      rows.word(title);
    }
    rows.end_row();
  }
  rows.number(rank_);
  rows.word(perturbation_name(options_.perturbation));
  rows.word(output.is_backward ? "backward" : "forward");
  rows.number(step_);
  rows.text(output.record);
  rows.number(output.change);
  rows.word(output.dtype_name);
  rows.word(shape_text(output.shape));
  rows.number(output.index);
  rows.estimate(limit);
  rows.text(output.source);
  rows.end_row();
  table_->write(rows.bytes());
  table_->flush();
  return true;
}

void FreeBenchmark::miss(std::string_view record, std::string_view reason) {
  ++missed_;
  if (announced_.insert(fmt::format("missed {}", parse_name(record).subject)).second) {
    warn(fmt::format("free benchmark: {} is not run with {}: {}", record,
                     perturbation_name(options_.perturbation), reason));
  }
}

void FreeBenchmark::sum_up() {
  if (std::exchange(steps_begun_, 0) == 0) return;
  if (missed_ > 0)
    warn(fmt::format("free benchmark: {} could not be checked", counted(missed_, "call")));
  if (checked_ == 0) {
    return warn(fmt::format("free benchmark: nothing was checked: {} applied to no call",
                            perturbation_name(options_.perturbation)));
  }
  warn(fmt::format(
      "free benchmark: {} of {} moved too far{}", flagged_, counted(checked_, "result"),
      flagged_ == 0 ? "" : fmt::format("; they are listed in each step's {}", kTableFile)));
}

}  // namespace tensorprobe
