#include <algorithm>
#include <array>
#include <string>
#include <unordered_map>

#include "tensorprobe/capture/shards/rules.h"

namespace tensorprobe {
namespace {

using enum ShardRule;

// In lower case and without underscores, which makes one name of add, add_, __add__ and Add.
constexpr auto kNames = std::to_array<std::pair<ShardRule, std::string_view>>({
    {kElementwise,
     "add radd iadd addext addcmul addcdiv sub rsub isub subext subtract mul rmul imul muls "
     "multiply div rdiv idiv divs divide truediv rtruediv itruediv truedivide realdiv floordiv "
     "floordivide mod remainder fmod pow rpow ipow lerp maximum minimum clamp clampmin clampmax "
     "clip where maskedfill eq ne lt le gt ge greater less and or xor iand ior logicaland "
     "logicalor atan2 hypot xlogy logaddexp complex polar silubackward gelubackward "
     "sigmoidbackward tanhbackward thresholdbackward"},
    {kLikeFirst,
     "neg negative abs sign sqrt rsqrt square reciprocal exp exp2 expm1 log log2 log1p sin cos tan "
     "tanh erf erfc floor ceil round trunc invert logicalnot isnan isinf isfinite nantonum conj "
     "real imag relu relu6 leakyrelu elu selu celu gelu geluext fastgelu silu swish mish sigmoid "
     "logsigmoid hardtanh hardswish hardsigmoid softplus softsign threshold dropout softmax "
     "logsoftmax layernorm rmsnorm normalize cumsum to type typeas astype cast float double half "
     "bfloat16 int long bool cpu cuda npu contiguous clone detach"},
    {kCopy, "copy"},
    {kReshape, "view reshape viewas reshapeas flatten unflatten ravel squeeze"},
    {kExpand, "expand expandas broadcastto"},
    {kUnsqueeze, "unsqueeze expanddims"},
    {kTranspose, "transpose swapaxes swapdims"},
    {kPermute, "permute"},
    {kSwapLast, "mt"},
    {kReverse, "t"},
    {kResize, "cat concat concatenate narrow pad"},
    {kSplit, "split chunk splitwithsizes tensorsplit"},
    {kStack, "stack"},
    {kIndex, "getitem"},
    {kSelect, "select unbind"},
    {kReduce, "sum mean amax amin logsumexp"},
    {kInterleave, "repeatinterleave"},
    {kToComplex, "viewascomplex"},
    {kToReal, "viewasreal"},
    {kLinear, "linear dense"},
    {kProduct, "matmul mm bmm addmm baddbmm"},
    {kEmbedding, "embedding"},
    {kAttention, "scaleddotproductattention"},
});

ShardRule rule_of_name(std::string_view qualified) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, ShardRule> all;
    for (auto [rule, names] : kNames) {
      while (!names.empty()) {
        const size_t end = std::min(names.find(' '), names.size());
        all[names.substr(0, end)] = rule;
        names.remove_prefix(std::min(end + 1, names.size()));
      }
    }
    return all;
  }();
  std::string name;
  for (const unsigned char letter : qualified.substr(qualified.rfind('.') + 1)) {
    if (letter != '_') name += static_cast<char>(std::tolower(letter));
  }
  const auto found = rules.find(name);
  return found == rules.end() ? kNone : found->second;
}

}  // namespace

ShardRule rule_of_call(std::string_view subject) {
  const ShardRule rule = rule_of_name(subject);
  // The operators beneath it take the weight first.
  if (rule == kEmbedding && !subject.starts_with("Functional.")) return kNone;
  // MindSpore's Primitives keep their axes and switches in attributes.
  const bool needs_no_arguments = rule == kElementwise || rule == kLikeFirst || rule == kReshape;
  return needs_no_arguments || !subject.starts_with("Primitive.") ? rule : kNone;
}

ShardRule rule_of_module(std::string_view qualified_class) {
  const bool is_own =
      qualified_class.starts_with("torch.nn.modules.") || qualified_class.starts_with("mindspore.");
  return is_own && rule_of_name(qualified_class) == kLikeFirst ? kLikeFirst : kNone;
}

}  // namespace tensorprobe
