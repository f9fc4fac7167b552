#include "tensorprobe/capture/reading.h"

#include <fmt/core.h>

#include "tensorprobe/capture/shards/shard.h"
#include "tensorprobe/recording/figures.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kShardShape = "shard_shape";

// In msprobe's format a 0-d float stands for itself.
std::string xor_text(const Summary& summary, DType dtype, bool is_scalar) {
  if (summary.count == 0) return {};
  if (is_scalar && traits(dtype).category == DTypeClass::kFloat) return compact_json(summary.max);
  return fmt::format("0x{:016x}", summary.xor_sum.value_or(0));
}

}  // namespace

void Reading::complete(const Summary& found) {
  summary = found;
  content = content_hash(found);
  is_done = true;
}

Summary Reading::summarize(const View& values, SummaryOptions options) const {
  options.placement = placement;
  return box.empty() ? tensorprobe::summarize(values, options)
                     : tensorprobe::summarize(in_box(values, box), options);
}

ReadingPtr reading_for(const TensorInfo& info) {
  auto reading = std::make_shared<Reading>();
  if (!info.placement) return reading;
  reading->placement = info.placement;
  for (const Json& extent : info.form[kShardShape].items()) {
    reading->box.push_back(*extent.integer());
  }
  return reading;
}

void set_shard_shape(TensorInfo& info, const Shape& box) {
  Json::Object form = info.form.members();
  form.emplace_back(kShardShape, Json::Array(box.begin(), box.end()));
  info.form = std::move(form);
}

void describe_values(const Summary& summary, DType dtype, SummaryMode mode, TensorInfo& info) {
  fill_figures(summary, dtype, info);
  if (mode == SummaryMode::kCrc) info.checksum = fmt::format("{:08x}", summary.crc.value_or(0));
  if (mode == SummaryMode::kXor) info.checksum = xor_text(summary, dtype, info.shape.empty());
}

}  // namespace tensorprobe
