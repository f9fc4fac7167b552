#include "tensorprobe/compare/merge/awaited.h"

#include <algorithm>

#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::merge {
namespace {

void fill(Record& call, const std::vector<TensorInfo>& results) {
  std::vector<Value::Tensor*> awaited;
  for (Value& value : call.args) {
    auto* tensor = std::get_if<Value::Tensor>(&value.content);
    if (tensor != nullptr && (*tensor)->unread.ends_with("under way")) awaited.push_back(tensor);
  }
  const auto fits = [](const Value::Tensor* input, const TensorInfo& result) {
    return count_of(**input) == count_of(result) && (*input)->dtype == result.dtype;
  };
  if (!std::ranges::equal(awaited, results, fits)) return;
  for (size_t at = 0; at < results.size(); ++at) {
    auto known = std::make_shared<TensorInfo>(results[at]);
    if (known->shape != (*awaited[at])->shape) known->data_name.clear();
    known->shape = (*awaited[at])->shape;
    known->requires_grad = (*awaited[at])->requires_grad;
    *awaited[at] = std::move(known);
  }
}

}  // namespace

Trace with_awaited_inputs(Trace trace) {
  std::vector<TensorInfo> results;
  for (Record& record : trace.records) {
    if (!record.op.starts_with("torch.ops.c10d.")) {
      if (!results.empty()) fill(record, results);
      results.clear();
      continue;
    }
    for (const Leaf& leaf : leaves(record)) {
      if (leaf.is_output && leaf.tensor != nullptr)
        results.emplace_back(*leaf.tensor).producer = slot_name(record.name, leaf.slot);
    }
  }
  return trace;
}

}  // namespace tensorprobe::merge
