#include "tensorprobe/capture/reading.h"

#include <fmt/core.h>

namespace tensorprobe {
namespace {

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

void describe_values(const Summary& summary, DType dtype, SummaryMode mode, TensorInfo& info) {
  if (summary.count > 0) {
    info.max = summary.max;
    info.min = summary.min;
    info.mean = summary.mean;
    // In msprobe's format the norm of a 0-d tensor keeps its sign.
    const bool is_signed = info.shape.empty() && traits(dtype).category != DTypeClass::kComplex;
    info.norm = is_signed ? summary.mean : summary.norm;
  }
  info.nan_count = summary.nan_count;
  info.inf_count = summary.inf_count;
  info.masked_count = summary.masked_count;
  info.sketch.assign(summary.sketch.begin(), summary.sketch.end());
  if (summary.nan_count + summary.inf_count + summary.masked_count > 0) {
    info.positions.assign(summary.positions.begin(), summary.positions.end());
    info.kept_norm = summary.kept_norm;
  }
  if (mode == SummaryMode::kCrc) info.checksum = fmt::format("{:08x}", summary.crc.value_or(0));
  if (mode == SummaryMode::kXor) info.checksum = xor_text(summary, dtype, info.shape.empty());
}

}  // namespace tensorprobe
