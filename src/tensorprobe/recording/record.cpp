#include "tensorprobe/recording/record.h"

#include <array>

namespace tensorprobe {
namespace {

class Flattener {
 public:
  std::vector<Leaf> flatten(const Record& record) {
    leaves_.reserve(record.args.size() + record.kwargs.size() + record.parameters.size() +
                    record.outputs.size());
    add_all(record.args, "input.");
    add_all(record.kwargs, "kwargs.");
    if (record.kind == RecordKind::kParameterGradients) {
      is_output_ = true;
      for (const auto& [name, value] : record.parameters) {
        const auto* list = std::get_if<Value::List>(&value.content);
        add(list != nullptr && list->size() == 1 ? list->front() : value, name);
      }
    } else {
      add_all(record.parameters, "parameters.");
    }
    is_output_ = true;
    add_all(record.outputs, "output.");
    leaves_.shrink_to_fit();
    return std::move(leaves_);
  }

 private:
  void add_all(const Value::List& list, const std::string& prefix) {
    for (size_t index = 0; index < list.size(); ++index) {
      add(list[index], prefix + std::to_string(index));
    }
  }

  void add_all(const Value::Dict& dict, const std::string& prefix) {
    for (const auto& [key, value] : dict) add(value, prefix + key);
  }

  void add(const Value& value, std::string slot) {
    if (const auto* list = std::get_if<Value::List>(&value.content)) {
      add_all(*list, slot + ".");
    } else if (const auto* dict = std::get_if<Value::Dict>(&value.content)) {
      add_all(*dict, slot + ".");
    } else {
      const auto* tensor = std::get_if<Value::Tensor>(&value.content);
      leaves_.push_back({std::move(slot), is_output_, tensor != nullptr ? tensor->get() : nullptr,
                         std::get_if<Json>(&value.content)});
    }
  }

  std::vector<Leaf> leaves_;
  bool is_output_ = false;
};

}  // namespace

std::string_view phase_name(Phase phase) {
  constexpr std::array<std::string_view, 4> kNames{"input", "forward", "backward", "optimizer"};
  return kNames[static_cast<size_t>(phase)];
}

void Record::drop_values() {
  args = Value::List();
  outputs = Value::List();
  kwargs = Value::Dict();
  parameters = Value::Dict();
}

std::vector<Leaf> leaves(const Record& record) { return Flattener().flatten(record); }

std::string argument_text(const Json& argument) {
  if (argument.is_null()) return "None";
  const Json& value = argument["value"];
  if (value.boolean() != nullptr) return value.is_true() ? "True" : "False";
  if (const Number* number = value.number()) return number_text(*number);
  if (const std::string* text = value.string()) {
    return argument["type"].text() == "str" ? "'" + *text + "'" : *text;
  }
  return compact_json(value.is_null() ? argument : value);
}

}  // namespace tensorprobe
