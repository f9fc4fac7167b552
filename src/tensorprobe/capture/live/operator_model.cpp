#include "tensorprobe/capture/live/operator_model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/noise/gradient_conditioning.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Over that of `compare`, which also knows each tensor's history.
constexpr double kMargin = 2.5;

Family family_of_record(const Record& record) {
  const bool has_operator = record.kind == RecordKind::kCall || record.kind == RecordKind::kModule;
  return has_operator ? family_of(parse_name(record.name).subject) : Family::kUnknown;
}

Operand operand_of(const Gap& gap) {
  return {gap.tensor, gap.size, {gap.error * gap.size, gap.error}};
}

std::vector<Operand> operands_of(const std::vector<Gap>& gaps) {
  std::vector<Operand> operands(gaps.size());
  std::ranges::transform(gaps, operands.begin(), operand_of);
  std::erase_if(operands, [](const Operand& operand) { return operand.count() == 0; });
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
  const std::string_view subject = parse_name(record.name).subject;
  const std::vector<Operand> inputs = operands_of(call.inputs);
  const Operand output = operand_of(result);
  Expectation expected;
  if (record.is_gradient) {
    const std::vector<Operand> saved =
        forward != nullptr ? operands_of(forward->inputs) : std::vector<Operand>();
    Differentiation made{.forward = {family, subject, {}, saved}, .incoming = inputs};
    if (forward != nullptr && !forward->outputs.empty())
      made.result = operand_of(forward->outputs[0]);
    const auto found =
        std::ranges::find(saved, input != nullptr ? input->tensor : nullptr, &Operand::tensor);
    if (found != saved.end()) made.input = &*found;
    expected = expect_gradient(made, output, call.least_noise / 2);
    // Without the forward values, any of them may have crossed a kink.
    if (forward == nullptr && family == Family::kKinked)
      expected.add(std::sqrt(call.least_noise) * result.size);
  } else {
    const std::vector<Leaf> arguments = leaves(record);
    expected = expect_result({family, subject, arguments, inputs}, output, call.least_noise / 2);
  }
  if (result.size == 0) return call.least_noise;
  return kMargin * margin_of_chance(output.breadth()) * expected.generous / result.size;
}

}  // namespace tensorprobe
