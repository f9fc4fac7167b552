#include "tensorprobe/recording/graph_dump/operand_roles.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe::graph_dump {
namespace {

using enum IrOperand::Kind;

bool begins_with_one_of(std::string_view op, std::initializer_list<std::string_view> beginnings) {
  return std::ranges::any_of(beginnings,
                             [&](std::string_view text) { return op.starts_with(text); });
}

bool is_optimizer(std::string_view op) {
  return begins_with_one_of(op, {"Apply", "SparseApply", "FusedSparse", "Adam", "SGD"}) ||
         op == "Lamb";
}

bool writes_first(std::string_view op) {
  return is_optimizer(op) || begins_with_one_of(op, {"Assign", "Inplace"}) ||
         (op.starts_with("Scatter") && op != "ScatterNd");
}

bool has_effect(const Launch& launch) {
  // After a branch, the operand that orders effects may be an input like any other.
  return launch.graph == nullptr || launch.graph->nodes[launch.node].has_effect ||
         is_optimizer(launch.op) || launch.op.starts_with("Assign");
}

Value number_argument(const Number& number) {
  const char* type = std::holds_alternative<double>(number) ? "float" : "int";
  return {Json(Json::Object{{"type", type}, {"value", number}})};
}

// "(I64(0), I64(-1))".
std::optional<Value> parse_numbers(std::string_view literal) {
  if (!literal.starts_with('(') && !literal.starts_with('[')) return std::nullopt;
  Value::List items;
  for (size_t open = literal.find('(', 1); open != std::string_view::npos;
       open = literal.find('(', open + 1)) {
    const auto number = parse_number(literal.substr(open + 1, literal.find(')', open) - open - 1));
    if (!number) return std::nullopt;
    items.push_back(number_argument(*number));
  }
  return Value{std::move(items)};
}

}  // namespace

const Origin* origin_of(const Launch& launch, int64_t slot) {
  if (launch.graph == nullptr) return nullptr;
  const std::vector<Origin>& inputs = launch.graph->nodes[launch.node].inputs;
  return slot < std::ssize(inputs) ? &inputs[static_cast<size_t>(slot)] : nullptr;
}

Scope scope_of(const Launch& launch) {
  Scope scope = launch.graph != nullptr ? launch.graph->nodes[launch.node].scope
                                        : graph_dump::scope_of(launch.name);
  if (is_optimizer(launch.op)) scope.phase = Phase::kOptimizer;
  return scope;
}

Value as_argument(const TensorInfo& scalar) {
  const Number number = scalar.max.value_or(0.0);
  const std::optional<DType> dtype = parse_dtype(scalar.dtype);
  if (dtype == DType::kBool)
    return {Json(Json::Object{{"type", "bool"}, {"value", to_double(number) != 0}})};
  if (dtype != DType::kFloat32) return number_argument(number);
  // 1e-05, as it was typed, and not 9.999999747378752e-06.
  const std::string shortest = fmt::format("{}", static_cast<float>(to_double(number)));
  return number_argument(to_double(parse_number(shortest).value_or(number)));
}

std::optional<Value> as_argument(const Launch& launch, int64_t slot) {
  const TensorInfo& info = launch.inputs.at(slot);
  const Origin* origin = origin_of(launch, slot);
  const std::optional<DType> dtype = parse_dtype(info.dtype);
  const bool is_scalar =
      info.shape.empty() && info.max && dtype && traits(*dtype).category != DTypeClass::kComplex;
  if (origin == nullptr) {
    const bool is_setting = is_scalar && slot > 0 && traits(*dtype).is_exact();
    return is_setting ? std::optional(as_argument(info)) : std::nullopt;
  }
  if (origin->operand.kind == kLiteral) {
    if (auto list = parse_numbers(origin->operand.text)) return list;
  }
  // A gradient's constants come from its forward kernel, and are no settings of its own.
  if (is_scalar && !traits(*dtype).is_exact() && scope_of(launch).phase == Phase::kBackward)
    return std::nullopt;
  const bool is_given = origin->operand.kind == kLiteral || origin->operand.kind == kConstant;
  return is_given && is_scalar ? std::optional(as_argument(info)) : std::nullopt;
}

bool is_written(const Launch& launch, int64_t slot) {
  if (!has_effect(launch)) return false;
  // The running mean and variance.
  if (is_one_of(launch.op, "BatchNorm BatchNormExt InstanceNorm")) return slot == 3 || slot == 4;
  if (slot == 0) return writes_first(launch.op);
  if (!is_optimizer(launch.op) || !launch.inputs.contains(0)) return false;
  const Origin* origin = origin_of(launch, slot);
  const Shape& shape = launch.inputs.at(slot).shape;
  const bool may_be_state = !shape.empty() && shape == launch.inputs.at(0).shape;
  // Without the IR, the gradient cannot be told from the state.
  return may_be_state &&
         (origin == nullptr || (origin->operand.kind == kParameter && origin->is_reference));
}

bool is_scratch(const Launch& launch, bool is_output, int64_t slot) {
  if (!is_output) return launch.op.starts_with("BatchNormGrad") && slot == 5;
  if (launch.op == "BatchNorm" && (slot == 1 || slot == 2)) return true;
  if (has_effect(launch) && writes_first(launch.op))
    return is_optimizer(launch.op) || launch.inputs.contains(0);
  if (launch.graph == nullptr) return false;
  const KernelNode& node = launch.graph->nodes[launch.node];
  return !node.used_outputs.empty() && !node.is_used(slot);
}

}  // namespace tensorprobe::graph_dump
