#include "tensorprobe/noise/vocabulary.h"

#include <cctype>
#include <initializer_list>
#include <unordered_map>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/noise/operator_family.h"
#include "tensorprobe/recording/parameter_names.h"

namespace tensorprobe {
namespace {

class Synonyms {
 public:
  // Each row is a common word, and then those that mean the same.
  Synonyms(std::initializer_list<std::string_view> rows) {
    for (std::string_view row : rows) {
      const std::string_view common = row.substr(0, row.find(' '));
      for (size_t space = row.find(' '); space != std::string_view::npos; space = row.find(' ')) {
        row.remove_prefix(space + 1);
        words_.emplace(row.substr(0, row.find(' ')), common);
      }
    }
  }

  std::string_view operator()(std::string_view word) const {
    const auto found = words_.find(word);
    return found == words_.end() ? word : found->second;
  }

 private:
  std::unordered_map<std::string_view, std::string_view> words_;
};

// MindSpore's functions, methods, Primitives and Cells that PyTorch has under another name.
std::string_view common_operator(std::string_view name) {
  static const Synonyms operators{
      "Linear Dense",
      "Sequential SequentialCell",
      "CrossEntropyLoss SoftmaxCrossEntropyWithLogits",
      "ConvTranspose1d Conv1dTranspose",
      "ConvTranspose2d Conv2dTranspose Conv2DTranspose Conv2DBackpropInput",
      "ConvTranspose3d Conv3dTranspose Conv3DTranspose",
      "Hardsigmoid HSigmoid",
      "Hardswish HSwish",
      "L1Loss MAELoss",
      "add AddN addn AddScalar AssignAdd assign_add",
      "amax ReduceMax reduce_max",
      "amin ReduceMin reduce_min",
      "bilinear bidense",
      "bmm BatchMatMul",
      "cat Concat",
      "clamp ClampScalar ClampTensor ClipByValue clip_by_value",
      "conv2d Convolution",
      "copy_ Assign assign assign_value",
      "cross_entropy SparseSoftmaxCrossEntropyWithLogits",
      "detach StopGradient stop_gradient Depend depend",
      "div RealDiv Divs DivNoNan",
      "dropout DropoutDoMask",
      "embedding EmbeddingLookup",
      "eq Equal",
      "gather GatherD GatherNd gather_elements gather_nd",
      "gelu FastGeLU FastGelu fast_gelu",
      "getitem StridedSlice strided_slice Slice slice Index",
      "linear dense",
      "max ArgMaxWithValue MaxDim",
      "max_pool2d MaxPoolWithArgmax MaxPoolWithIndices",
      "mean ReduceMean reduce_mean",
      "min ArgMinWithValue MinDim",
      "mul Muls",
      "nll_loss NLLLoss",
      "normal StandardNormal standard_normal",
      "pad ConstantPadND ConstantPad1d ConstantPad2d ConstantPad3d MirrorPad ZeroPad2d",
      "pow PowTensorScalar pows",
      "prod ReduceProd",
      "rand UniformReal",
      "randint UniformInt",
      "scatter TensorScatterElements tensor_scatter_elements TensorScatterUpdate ScatterNd",
      "std ReduceStd",
      "sub SubScalar AssignSub assign_sub",
      "sum ReduceSum reduce_sum",
      "to Cast cast astype",
      "unbind Unstack unstack",
      "unsqueeze ExpandDims expand_dims",
      "where Select",
      "all_to_all AlltoAll AlltoAllV"};
  return operators(name);
}

// "LayerNormExt", "PadV3" and "InplaceAddExt" are versions of "LayerNorm", "Pad" and "Add".
std::string_view without_version(std::string_view type) {
  for (const std::string_view suffix : {"View", "Ext", "V2", "V3"}) {
    if (type.size() > suffix.size() && type.ends_with(suffix)) type.remove_suffix(suffix.size());
  }
  constexpr std::string_view kInPlace = "Inplace";
  return type.starts_with(kInPlace) ? type.substr(kInPlace.size()) : type;
}

std::string snake_case(std::string_view type) {
  std::string name;
  bool follows_lower = false;
  for (const char letter : type) {
    const auto code = static_cast<unsigned char>(letter);
    if (follows_lower && std::isupper(code) != 0) name += '_';
    name += static_cast<char>(std::tolower(code));
    follows_lower = std::islower(code) != 0;
  }
  return name;
}

}  // namespace

std::string common_subject(std::string_view subject, bool is_mindspore) {
  static const Synonyms prefixes{"Torch Mint", "Functional MintFunctional",
                                 "Distributed MintDistributed", "Compiled Jit"};
  const size_t first = subject.find('.');
  if (first == std::string_view::npos)
    return std::string(is_mindspore ? common_operator(without_version(subject)) : subject);
  const std::string prefix(prefixes(subject.substr(0, first)));
  const std::string_view last = subject.substr(subject.rfind('.') + 1);
  const bool is_class = !last.empty() && std::isupper(static_cast<unsigned char>(last[0])) != 0;
  const bool is_operator = is_class && !is_one_of(prefix, "Compiled Function Custom Aten");
  if (prefix == "Primitive" || (is_mindspore && is_operator)) {
    const std::string name = snake_case(common_operator(without_version(last)));
    const bool communicates =
        is_one_of(name, "all_reduce all_gather reduce_scatter broadcast all_to_all send receive");
    return (communicates ? "Distributed." : "Torch.") + name;
  }
  const std::string_view rest = subject.substr(first + 1);
  return prefix + "." + std::string(is_mindspore ? common_operator(rest) : rest);
}

std::string operation_name(std::string_view subject) {
  static const Synonyms operations{
      "add iadd radd",
      "sub isub subtract",
      "mul imul rmul multiply",
      "div divide idiv truediv itruediv truedivide",
      "rdiv rtruediv",
      "pow ipow",
      "neg negative",
      "and logicaland bitwiseand",
      "or logicalor bitwiseor",
      "not invert logicalnot bitwisenot",
      "eq equal",
      "ne notequal",
      "gt greater",
      "ge greaterequal",
      "lt less",
      "le lessequal",
      "clamp clip",
      "cat concat concatenate",
      "matmul linear mm bmm npulinear",
      "embedding gather indexselect",
      "crossentropy crossentropyloss",
      "rmsnorm npurmsnorm",
      "rope rotarypositionembedding npurotarymul",
      "swiglu npuswiglu",
      "attention scaleddotproductattention flashattentionscore npufusionattention",
      "reshape view viewas reshapeas flatten unflatten ravel squeeze unsqueeze",
      "transpose permute swapaxes swapdims movedim moveaxis t mt",
      "expand expandas broadcastto",
      "getitem narrow",
      "split chunk splitwithsizes splitwithsize splittensor tensorsplit unbind",
      "to type typeas float half double bfloat16 long int contiguous clone identity cpu cuda npu"};
  return std::string(operations(plain_name(subject)));
}

bool is_layout(std::string_view operation) {
  return is_one_of(operation, "reshape transpose expand getitem split to");
}

std::string common_path(std::string_view path) {
  static const Synonyms parts{"linear1 dense1", "linear2 dense2"};
  std::string common;
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('.'));
    common.append(common.empty() ? "" : ".").append(pytorch_parameter_name(parts(part)));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
  }
  return common;
}

std::string_view common_slot(std::string_view slot) {
  static const Synonyms slots{"kwargs.eps kwargs.epsilon",
                              "kwargs.dim kwargs.axis",
                              "kwargs.keepdim kwargs.keepdims kwargs.keep_dims",
                              "kwargs.training kwargs.is_training",
                              "kwargs.scale kwargs.scalar_value kwargs.scale_value",
                              "kwargs.groups kwargs.group"};
  return slots(slot);
}

std::string_view optimizer_name(std::string_view op) {
  static const Synonyms methods{"SGD Momentum", "RMSprop RMSProp"};
  for (const std::string_view method : {".step", ".construct"}) {
    if (op.ends_with(method)) op.remove_suffix(method.size());
  }
  return methods(op.substr(op.rfind('.') + 1));
}

}  // namespace tensorprobe
