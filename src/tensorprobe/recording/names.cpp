#include "tensorprobe/recording/names.h"

#include <array>
#include <initializer_list>

namespace tensorprobe {
namespace {

using enum RecordKind;

std::string_view prefix_of(RecordKind kind) {
  constexpr std::array<std::string_view, 8> kPrefixes{"",       "Module.", "Module.",  "Optimizer.",
                                                      "Input.", "Output.", "Buffers.", ""};
  return kPrefixes[static_cast<size_t>(kind)];
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string_view without_counter(std::string_view name) {
  const bool ends_in_digit = !name.empty() && name.back() >= '0' && name.back() <= '9';
  return ends_in_digit && parse_index(last_part(name)) ? without_last_part(name) : name;
}

// Every call is named while the job waits, and this is several times as fast as formatting.
std::string joined(std::initializer_list<std::string_view> parts) {
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  std::string text(size, '\0');
  char* end = text.data();
  for (const std::string_view part : parts) end += part.copy(end, part.size());
  return text;
}

}  // namespace

std::string_view without_last_part(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

bool has_side_files(const Json& top) {
  return top["level"].text() != "debug" && top[kOwnKey]["extra_info"] != Json(false);
}

std::string slot_name(std::string_view record, std::string_view slot) {
  return joined({record, slot.empty() || slot.front() == '.' ? "" : ".", slot});
}

std::string row_name(const Record& record, const Leaf& leaf) {
  const std::string_view slot = leaf.slot;
  if (record.kind == kSaved)
    return joined({record.name, slot.substr(std::string_view("output.0").size())});
  // A keyword argument is named as an input, unless it has a file.
  const bool has_file = leaf.tensor != nullptr && !leaf.tensor->data_name.empty();
  if (!has_file && slot.starts_with("kwargs."))
    return joined({record.name, ".input", slot.substr(slot.find('.'))});
  return joined({record.name, ".", slot});
}

std::string producer_of(const TensorInfo& tensor) {
  return tensor.producer.substr(0, tensor.producer.rfind(".output."));
}

std::string name_stem(RecordKind kind, std::string_view subject, std::string_view path) {
  return joined({prefix_of(kind), path, path.empty() ? "" : ".", subject});
}

std::string record_name(RecordKind kind, std::string_view stem, int64_t index, bool is_gradient) {
  const std::string_view direction = is_gradient ? ".backward" : ".forward";
  const std::string number = std::to_string(index);
  if (kind == kParameterGradients) return joined({stem, ".parameters_grad.", number});
  if (kind == kModule) return joined({stem, direction, ".", number});
  if (kind == kSaved) return joined({stem, is_gradient ? "_grad." : ".", number, ".debug"});
  return joined({stem, ".", number, direction});
}

ParsedName parse_name(std::string_view name) {
  const std::string_view uncounted = without_counter(name);
  const std::string_view direction = last_part(uncounted);
  if (direction == "debug") return {kSaved, false, without_counter(without_last_part(name)), {}};
  const bool is_gradient = direction == "backward";
  const bool of_parameters = direction == "parameters_grad";
  if (!is_gradient && !of_parameters && direction != "forward") return {kCall, false, name, {}};

  std::string_view stem = without_last_part(uncounted);
  if (of_parameters || uncounted.size() != name.size()) {
    stem.remove_prefix(stem.find('.') + 1);
    return {of_parameters ? kParameterGradients : kModule, is_gradient, last_part(stem),
            without_last_part(stem)};
  }
  stem = without_counter(stem);
  for (const RecordKind kind : {kUpdate, kInputs, kOutputs, kBuffers}) {
    if (!stem.starts_with(prefix_of(kind))) continue;
    stem.remove_prefix(prefix_of(kind).size());
    if (kind == kUpdate) return {kind, false, stem, without_last_part(stem)};
    return {kind, false, last_part(stem), without_last_part(stem)};
  }
  return {kCall, is_gradient, stem, {}};
}

}  // namespace tensorprobe
