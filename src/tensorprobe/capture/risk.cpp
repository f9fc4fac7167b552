#include "tensorprobe/capture/risk.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe {
namespace {

// They move, cast or create values, and compute nothing.
constexpr std::string_view kLowRisk =
    " view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as "
    "broadcast_to repeat repeat_interleave tile transpose t T mT permute swapaxes swapdims movedim "
    "moveaxis unfold narrow as_strided contiguous chunk split split_with_sizes tensor_split hsplit "
    "vsplit dsplit unbind cat concat concatenate stack hstack vstack dstack column_stack row_stack "
    "to type type_as float double half bfloat16 long int short char byte bool numpy cpu cuda npu "
    "detach empty zeros ones full empty_like zeros_like ones_like full_like new_empty new_zeros "
    "new_ones new_full arange linspace logspace eye diag triu tril clone clamp __bool__ "
    "astype cast expand_dims expanddims broadcastto asnumpy copy identity oneslike zeroslike ";

constexpr std::string_view kProducts =
    " linear bilinear matmul __matmul__ __rmatmul__ mm bmm mv dot addmm addbmm baddbmm addmv "
    "einsum tensordot _scaled_mm _grouped_mm normalize dense batchmatmul layernorm batchnorm "
    "groupnorm rmsnorm ";
constexpr std::array<std::string_view, 5> kCoreParts{"conv", "_norm", "embedding", "attention",
                                                     "adam"};
constexpr std::array<std::string_view, 8> kOwnPrefixes{
    "Functional", "Torch", "Tensor", "VF", "Aten", "Mint", "MintFunctional", "Primitive"};

}  // namespace

bool passes_risk_level(RiskLevel level, std::string_view subject) {
  if (level == RiskLevel::kAll) return true;
  // Collectives, and the operators of vendors and users, always pass.
  if (std::ranges::count(kOwnPrefixes, subject.substr(0, subject.find('.'))) == 0) return true;
  std::string lowered(subject.substr(subject.rfind('.') + 1));
  if (subject.starts_with("Primitive.")) {
    for (char& letter : lowered) letter = static_cast<char>(std::tolower(letter));
  }
  std::string_view name = lowered;
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  if (level == RiskLevel::kFocus) return !is_one_of(name, kLowRisk);
  return is_one_of(name, kProducts) || std::ranges::any_of(kCoreParts, [&](std::string_view part) {
           return name.find(part) != std::string::npos;
         });
}

}  // namespace tensorprobe
