#pragma once

#include "../cuda_queue.h"
#include "../reading_cache.h"
#include "tensorprobe/monitor/gauge.h"

namespace tensorprobe::bindings {

// Measures a framework's tensors. Those on a device go to the bridge's queue, and are done later.
class Meter {
 public:
  explicit Meter(Framework& api) : api_(api) {}

  // Null for a tensor without values.
  monitor::MeasurePtr measure(nanobind::handle tensor, const monitor::GaugePtr& gauge);
  // For activations and their gradients, most of which are seen twice or more. The gauge must be
  // the same until forget().
  monitor::MeasurePtr measure_or_reuse(const Seen& seen, const monitor::GaugePtr& gauge);
  void forget() { cache_.clear(); }

  // Nothing unless the tensor is plain, dense and on the host.
  std::optional<View> view_of(nanobind::handle tensor);

  int threads = 1;

 private:
  monitor::MeasurePtr read(const Layout& layout, const TensorInfo& info,
                           const monitor::GaugePtr& gauge) const;
  monitor::MeasurePtr measure_unusual(nanobind::handle tensor, const monitor::GaugePtr& gauge);
  monitor::MeasurePtr submit(nanobind::handle tensor, const std::optional<cuda::Lane>& lane,
                             const Layout& layout, const TensorInfo& info,
                             const monitor::GaugePtr& gauge);

  Framework& api_;
  CudaQueue* cuda_ = CudaQueue::of(api_);
  ReadingCache cache_{api_};
};

}  // namespace tensorprobe::bindings
