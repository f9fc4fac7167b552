#include "tensorprobe/capture/risk.h"

#include <algorithm>
#include <array>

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
    "new_ones new_full arange linspace logspace eye diag triu tril clone clamp __bool__ ";

constexpr std::string_view kProducts =
    " linear bilinear matmul __matmul__ __rmatmul__ mm bmm mv dot addmm addbmm baddbmm addmv "
    "einsum tensordot _scaled_mm _grouped_mm normalize ";
constexpr std::array<std::string_view, 5> kCoreParts{"conv", "_norm", "embedding", "attention",
                                                     "adam"};
constexpr std::array<std::string_view, 5> kOwnPrefixes{"Functional", "Torch", "Tensor", "VF",
                                                       "Aten"};

}  // namespace

bool passes_risk_level(RiskLevel level, std::string_view subject) {
  if (level == RiskLevel::kAll) return true;
  // Collectives, and the operators of vendors and users, always pass.
  if (std::ranges::count(kOwnPrefixes, subject.substr(0, subject.find('.'))) == 0) return true;
  std::string_view name = subject.substr(subject.rfind('.') + 1);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  if (level == RiskLevel::kFocus) return !is_one_of(name, kLowRisk);
  return is_one_of(name, kProducts) || std::ranges::any_of(kCoreParts, [&](std::string_view part) {
           return name.find(part) != std::string::npos;
         });
}

}  // namespace tensorprobe
