#include "tensorprobe/compare/port_traps.h"

#include <cmath>
#include <map>

#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {

std::string_view other_default(const Node& target, const Node& golden) {
  constexpr std::string_view kPool = " MindSpore's pooling layers have a stride of 1 by default.";
  static const std::map<std::string_view, std::string_view> traps{
      {"layernorm",
       " The default epsilon of nn.LayerNorm is 1e-7 in MindSpore, and 1e-5 in PyTorch."},
      {"gelu", " MindSpore's nn.GELU is approximate by default, and PyTorch's is exact."},
      {"leakyrelu", " The default slope of nn.LeakyReLU is 0.2 in MindSpore, and 0.01 in PyTorch."},
      {"conv", " MindSpore's convolutions have pad_mode='same' and no bias by default."},
      {"batchnorm", " A Cell is in inference mode until set_train() is called."},
      {"maxpool", kPool},
      {"avgpool", kPool},
      {"AdamWeightDecay",
       " MindSpore's nn.AdamWeightDecay does not correct the bias of its moments."}};
  const Node& ported = target.is_mindspore ? target : golden;
  const std::string& op = ported.record->op;
  const bool is_update = ported.record->kind == RecordKind::kUpdate;
  const auto found = traps.find(is_update ? optimizer_name(op) : ported.operation);
  // These follow PyTorch.
  const bool is_faithful =
      op.starts_with("mindspore.mint.") || op.starts_with("mindspore.experimental.");
  const bool applies = target.is_mindspore != golden.is_mindspore && !target.record->is_gradient &&
                       (is_update || target.operation == golden.operation);
  return applies && !is_faithful && found != traps.end() ? found->second : "";
}

bool seems_transposed(const TensorInfo& target, const TensorInfo& golden) {
  constexpr double kOfRounding = 1e-5;
  return target.shape.size() == 2 && target.max && target.max == golden.max &&
         target.min == golden.min &&
         std::abs(norm_of(target) - norm_of(golden)) < kOfRounding * norm_of(golden);
}

}  // namespace tensorprobe
