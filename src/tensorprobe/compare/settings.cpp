#include "tensorprobe/compare/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "tensorprobe/noise/vocabulary.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kKeyword = "kwargs.";
constexpr std::string_view kPosition = "input.";

// An empty name is a tensor's, or that of an argument which the frameworks mean differently.
struct Parameter {
  std::string_view name;
  Json fallback;
};
using Signature = std::vector<Parameter>;

// By operation. A row for "<prefix>.<operation>" is for MindSpore's own order or defaults.
const std::unordered_map<std::string_view, Signature>& signatures() {
  static const Signature operand{{}, {"other"}};
  static const Signature axis{{}, {"dim"}};
  static const Signature loss{
      {}, {}, {}, {"ignore_index", -100}, {"reduction", "mean"}, {"label_smoothing", 0}};
  static const std::unordered_map<std::string_view, Signature> table{
      {"add", operand},
      {"sub", operand},
      {"rsub", operand},
      {"mul", operand},
      {"div", operand},
      {"pow", {{}, {"exponent"}}},
      {"clamp", {{}, {"min"}, {"max"}}},
      {"softmax", axis},
      {"logsoftmax", axis},
      {"mean", axis},
      {"sum", axis},
      {"cat", axis},
      {"gelu", {{}, {"approximate", "none"}}},
      {"Primitive.gelu", {{}, {"approximate", "tanh"}}},
      {"elu", {{}, {"alpha", 1}}},
      {"leakyrelu", {{}, {"negative_slope", 0.01}}},
      {"Functional.leakyrelu", {{}, {"negative_slope", 0.2}}},
      {"softplus", {{}, {"beta", 1}, {"threshold", 20}}},
      {"dropout", {{}, {"p", 0.5}, {"training", true}}},
      {"layernorm", {{}, {}, {}, {}, {"eps", 1e-5}}},
      {"groupnorm", {{}, {"num_groups"}, {}, {}, {"eps", 1e-5}}},
      {"batchnorm", {{}, {}, {}, {}, {}, {"training", false}, {"momentum", 0.1}, {"eps", 1e-5}}},
      {"rmsnorm", {{}, {}, {}, {"eps"}}},
      {"Functional.rmsnorm", {{}, {}, {"eps", 1e-6}}},
      {"crossentropy", {{}, {}, {}, {}, {"ignore_index"}, {}, {"reduction"}, {"label_smoothing"}}},
      {"Functional.crossentropy", loss},
      {"MintFunctional.crossentropy", loss}};
  return table;
}

const Signature& signature_of(const Node& node) {
  static const Signature unknown;
  if (node.record->kind != RecordKind::kCall) return unknown;
  const std::string_view recorded = node.record->name;
  const std::string_view prefix = recorded.substr(0, recorded.find('.'));
  // A Primitive takes its settings when it is made, so they are keywords, or not on record.
  const bool is_primitive = prefix == "Primitive";
  const bool is_version = parse_name(recorded).subject.ends_with("Ext");
  const std::string own = fmt::format("{}.{}", prefix, node.operation);
  if (const auto found = signatures().find(own);
      node.is_mindspore && !is_version && found != signatures().end()) {
    return found->second;
  }
  const auto found = signatures().find(node.operation);
  const bool has_tensors_only =
      is_primitive && !is_version && node.family == Family::kNormalization;
  return found == signatures().end() || has_tensors_only ? unknown : found->second;
}

Json rounded(const Json& value) {
  const double* number = std::get_if<double>(value.number());
  return number == nullptr ? value : std::strtod(fmt::format("{:.7g}", *number).c_str(), nullptr);
}

// Where the frameworks have one setting in two forms.
void convert(const Node& node, Setting& setting) {
  const Json& value = setting.value;
  const TensorInfo* first = node.leaves[0].tensor;
  if (setting.name == "keep_prob" && value.number() != nullptr) {
    setting = {"p", 1 - to_double(*value.number()), setting.leaf};
  } else if (setting.name == "approximate" && value.boolean() != nullptr) {
    setting.value = value.is_true() ? "tanh" : "none";
  } else if (setting.name == "alpha" && node.operation == "leakyrelu") {
    setting.name = "negative_slope";
  } else if (setting.name == "dim" && value.integer() != nullptr && *value.integer() >= 0 &&
             first != nullptr) {
    setting.value = *value.integer() - std::ssize(first->shape);
  }
  setting.value = rounded(setting.value);
}

std::string_view name_of(const Leaf& leaf, const Signature& signature) {
  const std::string_view slot = common_slot(leaf.slot);
  if (slot.starts_with(kKeyword)) return slot.substr(kKeyword.size());
  if (!slot.starts_with(kPosition)) return {};
  const int64_t position = parse_index(slot.substr(kPosition.size())).value_or(-1);
  return position >= 0 && position < std::ssize(signature)
             ? signature[static_cast<size_t>(position)].name
             : "";
}

std::vector<Setting> settings_of(const Node& node) {
  const Signature& signature = signature_of(node);
  std::vector<Setting> settings;
  for (size_t index = 0; index < node.leaves.size(); ++index) {
    const Leaf& leaf = node.leaves[index];
    const std::string_view name = name_of(leaf, signature);
    if (name.empty() || leaf.argument == nullptr) continue;
    const std::string& type = (*leaf.argument)["type"].text();
    if (type.ends_with(".dtype") || type.ends_with(".device")) continue;
    convert(node,
            settings.emplace_back(Setting{std::string(name), (*leaf.argument)["value"], index}));
  }
  for (const auto& [name, fallback] : signature) {
    if (!fallback.is_null() && node.record->has_inputs &&
        std::ranges::count(settings, name, &Setting::name) == 0) {
      settings.push_back({std::string(name), fallback, kNone});
    }
  }
  const auto is_off = [](const Setting& setting) {
    return setting.name == "training" && setting.value == Json(false);
  };
  const bool is_inference = std::ranges::any_of(settings, is_off);
  std::erase_if(settings, [&](const Setting& setting) {
    return setting.value.is_null() ||
           (is_inference && (setting.name == "momentum" || setting.name == "p"));
  });
  return settings;
}

}  // namespace

bool SettingPair::differs() const {
  constexpr double kOfFloat32 = 1e-6;
  if (target.value.number() == nullptr || golden.value.number() == nullptr)
    return target.value != golden.value;
  const double t = to_double(*target.value.number());
  const double g = to_double(*golden.value.number());
  return t != g && !(std::abs(t - g) <= kOfFloat32 * std::min(std::abs(t), std::abs(g)));
}

std::vector<SettingPair> shared_settings(const Node& target, const Node& golden) {
  std::vector<SettingPair> pairs;
  const RecordKind kind = target.record->kind;
  if (target.record->is_gradient ||
      (kind == RecordKind::kCall && target.operation != golden.operation)) {
    return pairs;
  }
  const std::vector<Setting> others = settings_of(golden);
  for (Setting& setting : settings_of(target)) {
    const auto other = std::ranges::find(others, setting.name, &Setting::name);
    if (other != others.end()) pairs.push_back({std::move(setting), *other});
  }
  return pairs;
}

}  // namespace tensorprobe
