#include "tensorprobe/recording/figures.h"

namespace tensorprobe {

void fill_figures(const Summary& summary, DType dtype, TensorInfo& info) {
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
}

}  // namespace tensorprobe
