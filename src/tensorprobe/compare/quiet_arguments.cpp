#include "tensorprobe/compare/quiet_arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/settings.h"

namespace tensorprobe {
namespace {

// From here on a number stands for infinity, in a mask or a clamp.
constexpr double kLeastBound = 1e3;

// One that somebody typed has few digits.
bool is_typed(const Json& value) {
  const double* number = std::get_if<double>(value.number());
  return number != nullptr && std::abs(*number) < kLeastBound &&
         std::strtod(fmt::format("{:.3g}", *number).c_str(), nullptr) == *number;
}

bool is_other(const SettingPair& setting) {
  const bool are_typed = is_typed(setting.target.value) && is_typed(setting.golden.value);
  return setting.differs() && (are_typed || setting.target.name == "approximate");
}

std::string_view approximation(const Node& node) {
  const auto found = std::ranges::find(node.leaves, "kwargs.approximate", &Leaf::slot);
  const bool is_given = found != node.leaves.end() && found->argument != nullptr;
  return is_given ? std::string_view((*found->argument)["value"].text()) : "none";
}

}  // namespace

bool has_other_setting(const StepPair& pair, size_t node) {
  const Node& target = pair.target[node];
  const Node* golden = pair.golden_node(node);
  if (golden == nullptr || target.record->kind != RecordKind::kCall || target.record->is_gradient ||
      !pair.is_same_operator(target, *golden) || target.is_outside_modules() ||
      target.family == Family::kRandom || target.family == Family::kMove) {
    return false;
  }
  if (pair.has_mindspore() && std::ranges::any_of(shared_settings(target, *golden), is_other))
    return true;
  if (pair.is_port(target, *golden)) return false;
  if (approximation(target) != approximation(*golden)) return true;
  for (Port port{node, 0}; port.leaf < target.leaves.size(); ++port.leaf) {
    const Leaf& leaf = pair.leaf(port);
    if (leaf.is_output || leaf.argument == nullptr || !pair.cell(port).measurement.differs)
      continue;
    const Json& value = (*leaf.argument)["value"];
    const Json& other = (*pair.golden_leaf(port)->argument)["value"];
    if (is_typed(value) && is_typed(other) && value != other) return true;
  }
  return false;
}

}  // namespace tensorprobe
