#include "tensorprobe/recording/names.h"

#include <fmt/core.h>

#include <array>

namespace tensorprobe {
namespace {

using enum RecordKind;

std::string_view prefix_of(RecordKind kind) {
  constexpr std::array<std::string_view, 7> kPrefixes{"",       "Module.", "Module.", "Optimizer.",
                                                      "Input.", "Output.", "Buffers."};
  return kPrefixes[static_cast<size_t>(kind)];
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string_view without_last_part(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view without_counter(std::string_view name) {
  return parse_index(last_part(name)) ? without_last_part(name) : name;
}

}  // namespace

std::string name_stem(RecordKind kind, std::string_view subject, std::string_view path) {
  return fmt::format("{}{}{}{}", prefix_of(kind), path, path.empty() ? "" : ".", subject);
}

std::string record_name(RecordKind kind, std::string_view stem, int64_t index, bool is_gradient) {
  const std::string_view direction = is_gradient ? "backward" : "forward";
  if (kind == kParameterGradients) return fmt::format("{}.parameters_grad.{}", stem, index);
  if (kind == kModule) return fmt::format("{}.{}.{}", stem, direction, index);
  return fmt::format("{}.{}.{}", stem, index, direction);
}

ParsedName parse_name(std::string_view name) {
  const std::string_view direction = last_part(without_counter(name));
  const bool is_gradient = direction == "backward";
  const bool of_parameters = direction == "parameters_grad";
  if (!is_gradient && !of_parameters && direction != "forward") return {kCall, false, name, {}};

  std::string_view stem = without_last_part(without_counter(name));
  if (of_parameters || without_counter(name) != name) {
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
