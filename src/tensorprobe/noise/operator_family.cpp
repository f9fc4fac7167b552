#include "tensorprobe/noise/operator_family.h"

#include <cctype>
#include <sstream>
#include <string>
#include <unordered_map>

#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

using enum Family;

std::unordered_map<std::string, Family> make_table() {
  const std::initializer_list<std::pair<Family, const char*>> rows{
      {kMove,
       "asstrided astensor bfloat16 broadcastto cat chunk clone concat concatenate contiguous copy "
       "cpu cuda detach diag diagonal double embedding expand expandas fill flatten flip float "
       "gather getitem h half hstack identity imag indexcopy indexput indexselect maskedfill "
       "maskedscatter maskedselect mh movedim mt narrow neg npu pad permute pixelshuffle real "
       "repeat repeatinterleave reshape reshapeas roll scatter select setitem split splitwithsizes "
       "squeeze stack swapaxes t take takealongdim tensor tile to transpose tril triu type typeas "
       "unbind unflatten unfold unsqueeze view viewas viewascomplex viewasreal vstack where zero"},
      {kSum, "add biasadd diff iadd indexadd isub lerp radd rsub scatteradd sub subtract"},
      {kReduction, "cumsum embeddingbag nansum sum trace"},
      {kMean, "adaptiveavgpool avgpool mean nanmean"},
      {kProduct, "imul mul multiply outer rmul"},
      {kQuotient, "div divide idiv itruediv truediv truedivide"},
      {kPower, "ipow pow rdiv reciprocal rsqrt rtruediv sqrt square"},
      {kLogarithm, "log log10 log2"},
      {kContraction,
       "bmm conv convtranspose dot einsum groupedmm inner linear matmul mm mv rmatmul scaledmm "
       "tensordot"},
      {kAddProduct, "addbmm addmm addmv baddbmm"},
      {kActivation, "elu erf gelu glu log1p logsigmoid mish selu silu tanh"},
      {kSoftStep, "sigmoid softplus"},
      {kKinked,
       "abs adaptivemaxpool amax amin clamp clampmax clampmin clip hardsigmoid hardswish hardtanh "
       "kthvalue l1loss leakyrelu max maximum maxpool median min minimum prelu relu relu6 sort "
       "threshold topk"},
      {kStep, "ceil floor floordiv floordivide fmod frac mod remainder round sgn sign trunc"},
      {kNormalization,
       "batchnorm cosinesimilarity groupnorm instancenorm layernorm mseloss normalize rmsnorm std "
       "stdmean var varmean"},
      {kExponential, "exp exp2 expm1 softmax"},
      {kLogLikelihood,
       "bcewithlogitsloss binarycrossentropywithlogits crossentropy crossentropyloss logsoftmax "
       "logsumexp"},
      {kAttention, "scaleddotproductattention"},
      {kPeriodic, "cos polar sin"},
      {kRandom,
       "alphadropout bernoulli dropout exponential multinomial normal rand randint randintlike "
       "randlike randn randnlike random randperm uniform"},
      {kUninitialized, "empty emptylike emptystrided emptywithformat new newempty newemptystrided"},
  };
  std::unordered_map<std::string, Family> table;
  for (const auto& [family, names] : rows) {
    std::istringstream words(names);
    for (std::string word; words >> word;) table.emplace(word, family);
  }
  return table;
}

}  // namespace

std::string plain_name(std::string_view subject) {
  std::string_view last = subject.substr(subject.rfind('.') + 1);
  if (last.starts_with("_foreach_")) last.remove_prefix(std::string_view("_foreach_").size());
  std::string name;
  for (const char letter : last) {
    if (letter != '_') name += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (name.ends_with("1d") || name.ends_with("2d") || name.ends_with("3d")) {
    name.resize(name.size() - 2);
  }
  return name;
}

Family family_of(std::string_view subject) {
  const std::string common = common_subject(subject, false);
  static const auto table = make_table();
  if (common.starts_with("Distributed.") || subject.find("c10d") != std::string::npos) {
    return kCollective;
  }
  if (subject.starts_with("fsdp.")) return kMove;  // They copy shards into and out of buffers.
  const auto found = table.find(plain_name(common));
  return found == table.end() ? kUnknown : found->second;
}

}  // namespace tensorprobe
