#include "tensorprobe/compare/difference_text.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "tensorprobe/compare/port_traps.h"
#include "tensorprobe/compare/settings.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

using Texts = std::map<std::string, std::array<std::string, 2>>;

Texts setting_texts(const Node& target, const Node& golden) {
  const auto text = [](const Json& value) {
    return argument_text(Json::Object{{"type", "str"}, {"value", value}});
  };
  Texts texts;
  for (const SettingPair& setting : shared_settings(target, golden)) {
    if (setting.differs())
      texts[setting.target.name] = {text(setting.target.value), text(setting.golden.value)};
  }
  return texts;
}

// For each slot, what the target and the golden run are given there. Devices are meant to differ.
Texts argument_texts(const StepPair& pair, const Node& target, const Node& golden) {
  if (pair.is_port(target, golden)) return setting_texts(target, golden);
  Texts texts;
  const Record& ours = *(pair.target.trace().is_ours ? target : golden).record;
  for (size_t side = 0; side < 2; ++side) {
    for (const Leaf& leaf : (side == 0 ? target : golden).leaves) {
      if (leaf.is_output) continue;
      if (leaf.tensor == nullptr && (*leaf.argument)["type"].text() == "torch.device") continue;
      texts[pair.is_between_tools() ? slot_by_keyword(leaf.slot, ours) : leaf.slot][side] =
          leaf.tensor != nullptr ? "a tensor" : argument_text(*leaf.argument);
    }
  }
  return texts;
}

std::string special_values(const TensorInfo& tensor) {
  if (tensor.sketch.empty()) return "a maximum of " + number_text(tensor.max.value_or(0.0));
  if (tensor.nan_count + tensor.inf_count == 0) return "no NaN or Inf";
  return fmt::format("{} NaN and {} Inf", tensor.nan_count, tensor.inf_count);
}

}  // namespace

std::string_view short_dtype(std::string_view dtype) { return dtype.substr(dtype.rfind('.') + 1); }

std::string difference_text(const StepPair& pair, Port port) {
  const TensorInfo& target = *pair.leaf(port).tensor;
  const TensorInfo& golden = *pair.golden_leaf(port)->tensor;
  const Measurement& measured = pair.cell(port).measurement;
  switch (measured.mismatch) {
    case Mismatch::kShape:
      return fmt::format("has shape {} in the target and {} in the golden run",
                         shape_text(target.shape), shape_text(golden.shape));
    case Mismatch::kNonFinite:
      return fmt::format("has {} in the target and {} in the golden run", special_values(target),
                         special_values(golden));
    case Mismatch::kMask:
      return "has its infinite or masked values in other places";
    default:
      if (pair.cell(port).is_by_checksum &&
          (measured.error() == 0 || target.dtype != golden.dtype)) {
        return fmt::format("has checksum {} as {} in the target, and {} as {} in the golden run",
                           target.checksum, short_dtype(target.dtype), golden.checksum,
                           short_dtype(golden.dtype));
      }
      return rounding_of(target) == 0 ? "holds other values"
                                      : "differs by " + error_text(measured.error());
  }
}

bool is_nan_or_inf(const StepPair& pair, Port port) {
  const TensorInfo& target = *pair.leaf(port).tensor;
  const bool is_finite = !target.sketch.empty() && target.nan_count + target.inf_count == 0;
  return pair.cell(port).measurement.mismatch == Mismatch::kNonFinite &&
         (!is_finite || pair.golden_leaf(port)->tensor->nan_count > 0);
}

std::string differing_arguments(const StepPair& pair, const Node& target, const Node& golden) {
  std::vector<std::string> clauses;
  for (const auto& [slot, sides] : argument_texts(pair, target, golden)) {
    if (sides[0] == sides[1] || slot.starts_with("kwargs.state.") || clauses.size() == 3) continue;
    // We also see the defaults that PyTorch fills in.
    if (pair.is_between_tools() && sides[pair.target.trace().is_ours ? 1 : 0].empty()) continue;
    const auto shown = [](const std::string& text) { return text.empty() ? "not given" : text; };
    const std::string name = slot.starts_with("kwargs.") ? slot.substr(7) : slot;
    clauses.push_back(fmt::format("{} is {} in the target and {} in the golden run", name,
                                  shown(sides[0]), shown(sides[1])));
  }
  return fmt::format("{}", fmt::join(clauses, "; "));
}

std::string differing_parties(const Record& target, const Record& golden) {
  std::vector<std::string> clauses;
  for (const std::string_view key : {"group", "peer", "reduction"}) {
    if (target.collective[key] == golden.collective[key]) continue;
    clauses.push_back(fmt::format("the {} is {} in the target and {} in the golden run", key,
                                  compact_json(target.collective[key]),
                                  compact_json(golden.collective[key])));
  }
  return fmt::format("{}", fmt::join(clauses, "; "));
}

std::string error_text(double error) {
  if (error == 0 || !std::isfinite(error)) return fmt::format("{}", error);
  if (error < 1e-4) return fmt::format("{:.1e}", error);
  return error < 0.1 ? fmt::format("{:.2g}%", error * 100) : fmt::format("{:.0f}%", error * 100);
}

std::string_view short_name(const Node& node) {
  const std::string_view subject = node.recorded_subject();
  return subject.substr(subject.rfind('.') + 1);
}

}  // namespace tensorprobe
