#include "tensorprobe/report/leaf_cells.h"

#include <fmt/format.h>

#include "tensorprobe/recording/names.h"
#include "tensorprobe/tensor/storage.h"

namespace tensorprobe {
namespace {

// As Python's str() gives it.
std::string python_text(const Json& value) {
  if (value.string() != nullptr) return value.text();
  if (value.number() != nullptr) return number_text(*value.number());
  if (value.boolean() != nullptr) return value.is_true() ? "True" : "False";
  if (value.array() == nullptr) return "None";
  std::vector<std::string> items;
  for (const Json& item : value.items()) items.push_back(python_text(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string_view python_type(const Json& value) {
  if (value.number() != nullptr)
    return std::holds_alternative<double>(*value.number()) ? "float" : "int";
  if (value.boolean() != nullptr) return "bool";
  if (value.array() != nullptr) return "list";
  return value.string() != nullptr ? "str" : "NoneType";
}

}  // namespace

bool names_peer(const Leaf& leaf) {
  const std::string_view slot = leaf.slot;
  return slot == "kwargs.src" || slot == "kwargs.dst";
}

std::array<std::optional<Number>, 4> Side::statistics() const {
  if (const TensorInfo* info = tensor()) return {info->max, info->min, info->mean, info->norm};
  const Number* number = leaf != nullptr ? (*leaf->argument)["value"].number() : nullptr;
  if (number == nullptr) return {};
  return {*number, *number, *number, *number};
}

std::string Side::name() const {
  return leaf != nullptr ? row_name(*node->record, *leaf) : std::string(kAbsent);
}

std::string Side::dtype() const {
  if (tensor() != nullptr) return tensor()->dtype;
  if (leaf == nullptr || leaf->argument->is_null()) return std::string(kAbsent);
  const std::string& type = (*leaf->argument)["type"].text();
  const Json& value = (*leaf->argument)["value"];
  const bool is_named = type == "slice" || type == "ellipsis" || type == "torch.Size" ||
                        type == "torch.ProcessGroup" || names_peer(*leaf);
  return is_named ? type : std::string("<class '").append(python_type(value)).append("'>");
}

std::string Side::shape() const {
  if (tensor() != nullptr) return shape_text(tensor()->shape);
  if (leaf == nullptr || leaf->argument->is_null()) return std::string(kAbsent);
  const std::string& type = (*leaf->argument)["type"].text();
  if (type == "torch.Size") return python_text((*leaf->argument)["value"]);
  return type == "slice" ? "(3,)" : "[]";
}

std::string Side::checksum() const {
  if (tensor() != nullptr && !tensor()->checksum.empty()) return tensor()->checksum;
  if (leaf == nullptr || tensor() != nullptr || leaf->argument->is_null())
    return std::string(kAbsent);
  const Json& argument = *leaf->argument;
  const Json& value = argument[argument["value"].is_null() ? "group_ranks" : "value"];
  return fmt::format("{:08x}", value.is_null() ? 0 : crc_of(python_text(value)));
}

std::string_view Side::requires_grad() const {
  const std::optional<bool> flag = tensor() != nullptr ? tensor()->requires_grad : std::nullopt;
  return !flag ? kAbsent : *flag ? "True" : "False";
}

void Side::write_statistics(CellSink& sink) const {
  const bool is_bool = tensor() != nullptr && parse_dtype(tensor()->dtype) == DType::kBool;
  const auto values = statistics();
  for (size_t at = 0; at < values.size(); ++at) {
    if (values[at]) {
      is_bool&& at < 2 ? sink.flag(to_double(*values[at]) != 0) : sink.number(*values[at]);
      continue;
    }
    if (leaf == nullptr || tensor() != nullptr) {
      sink.word(leaf == nullptr ? kAbsent : "None");
      continue;
    }
    const Json& value = (*leaf->argument)["value"];
    if (value.boolean() != nullptr) {
      sink.flag(value.is_true());
    } else {
      sink.text(python_text(value.string() != nullptr ? value : (*leaf->argument)["group_ranks"]));
    }
  }
}

}  // namespace tensorprobe
