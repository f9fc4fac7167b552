#include "tensorprobe/trend/dump_figures.h"

#include <algorithm>

#include "tensorprobe/base/error.h"

namespace tensorprobe::trend {
namespace {

Figures figures_of(const TensorInfo& tensor) {
  Figures figures;
  if (std::ranges::count(tensor.shape, 0) > 0) return figures;
  for (const auto& [figure, value] :
       {std::pair(Figure::kNorm, tensor.norm), std::pair(Figure::kMax, tensor.max),
        std::pair(Figure::kMin, tensor.min), std::pair(Figure::kMean, tensor.mean)}) {
    if (value) figures.set(figure, to_double(*value));
  }
  return figures;
}

}  // namespace

void for_each_dumped_tensor(const Trace& trace,
                            const std::function<void(const DumpedTensor&)>& visit) {
  using enum RecordKind;
  for (const Record& record : trace.records) {
    if (record.kind != kCall && record.kind != kModule && record.kind != kParameterGradients)
      continue;
    for (const Leaf& leaf : leaves(record)) {
      const Figures figures = leaf.tensor != nullptr ? figures_of(*leaf.tensor) : Figures();
      if (!figures.empty()) visit({record, leaf, figures});
    }
  }
}

std::optional<Trace> read_dumped_step(const Location& location, Problems& problems) {
  try {
    Trace trace = read_trace(location);
    for (const std::string& problem : trace.problems) problems.add(problem);
    return trace;
  } catch (const Error& error) {
    problems.add(error.what());
    return std::nullopt;
  }
}

}  // namespace tensorprobe::trend
