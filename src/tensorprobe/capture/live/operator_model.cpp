#include "tensorprobe/capture/live/operator_model.h"

#include <algorithm>
#include <array>

#include "tensorprobe/noise/conditioning.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Twice that of `compare`, which also knows each tensor's history.
constexpr double kMargin = 8;

Family family_of_record(const Record& record) {
  const bool has_operator = record.kind == RecordKind::kCall || record.kind == RecordKind::kModule;
  return has_operator ? family_of(parse_name(record.name).subject) : Family::kUnknown;
}

Operand operand_of(const Gap& gap) {
  return {gap.tensor, gap.size, gap.error, gap.error * gap.size};
}

std::vector<Operand> operands_of(const std::vector<Gap>& gaps) {
  std::vector<Operand> operands(gaps.size());
  std::ranges::transform(gaps, operands.begin(), operand_of);
  return operands;
}

}  // namespace

Nature nature_of(const Record& record) {
  switch (family_of_record(record)) {
    case Family::kMove:
      return Nature::kPlaces;
    case Family::kSum:
      return Nature::kAdds;
    case Family::kUninitialized:
      return Nature::kAllocates;
    case Family::kRandom:
      return Nature::kDraws;
    case Family::kCollective:
      return Nature::kExchanges;
    case Family::kUnknown:
      break;
    default:
      return Nature::kComputes;
  }
  if (record.kind == RecordKind::kUpdate) return Nature::kComputes;
  const auto begins = [&](std::string_view prefix) { return record.name.starts_with(prefix); };
  if (std::ranges::none_of(std::array{"Functional.", "Torch.", "Tensor.", "VF.", "Aten."},
                           begins)) {
    return Nature::kOpaque;
  }
  const auto has = [&](std::string_view word) {
    return record.name.find(word) != std::string::npos;
  };
  if (has(".resize_")) return Nature::kAllocates;
  const bool places = std::ranges::any_of(std::array{"full", "fill", "_tensor.", "constant_"}, has);
  return places ? Nature::kPlaces : Nature::kComputes;
}

double allowed_error(const Record& record, const Gaps& call, const Gap& result, const Gaps* forward,
                     const Gap* input) {
  const Family family = family_of_record(record);
  const std::vector<Operand> inputs = operands_of(call.inputs);
  if (!record.is_gradient) {
    return kMargin * expect_result(family, inputs, operand_of(result), call.least_noise).error();
  }
  const std::vector<Operand> saved =
      forward ? operands_of(forward->inputs) : std::vector<Operand>();
  ForwardCall made{.inputs = saved, .inputs_differ = forward == nullptr};
  for (const Operand& operand : saved) made.inputs_differ |= operand.distance > 0;
  if (forward != nullptr && !forward->outputs.empty())
    made.result = operand_of(forward->outputs[0]);
  if (input != nullptr) made.input = operand_of(*input);
  return kMargin *
         expect_gradient(family, made, inputs, operand_of(result), call.least_noise).error();
}

}  // namespace tensorprobe
