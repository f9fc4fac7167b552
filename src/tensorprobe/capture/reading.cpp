#include "tensorprobe/capture/reading.h"

#include <fmt/core.h>

#include "tensorprobe/recording/figures.h"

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
  fill_figures(summary, dtype, info);
  if (mode == SummaryMode::kCrc) info.checksum = fmt::format("{:08x}", summary.crc.value_or(0));
  if (mode == SummaryMode::kXor) info.checksum = xor_text(summary, dtype, info.shape.empty());
}

}  // namespace tensorprobe
