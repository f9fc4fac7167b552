#include "tensorprobe/capture/shards/hints.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"

namespace tensorprobe {
namespace {

using Style = ModuleHint::Style;

constexpr std::array<std::string_view, 4> kStyles{"column", "row", "vocabulary", "whole"};
constexpr std::array<std::string_view, 5> kDimensions{"tp", "cp", "ep", "dp", "pp"};
constexpr int64_t kMostAxes = 64;
constexpr int64_t kMostRanks = 4096;  // Along one dimension.

bool matches(const std::string& pattern, std::string_view text) {
  return fnmatch(pattern.c_str(), std::string(text).c_str(), 0) == 0;
}

// A value inside the setting. Messages name it by the keys that lead to it.
struct Part {
  std::string_view origin;
  std::string key;
  const Json& value;

  Setting setting() const { return {origin, key, value}; }
  bool is_given() const { return !value.is_null(); }
  Part part(std::string_view name, const Json& inner) const {
    return {origin, fmt::format("{}/{}", key, name), inner};
  }
  Part operator[](std::string_view name) const { return part(name, value[name]); }
  int64_t axis() const { return setting().whole(-kMostAxes, kMostAxes); }

  void allow(std::initializer_list<std::string_view> names) const {
    for (const auto& member : value.members()) {
      if (std::ranges::count(names, member.first) > 0) continue;
      fail(R"({}: "{}" has no "{}"{})", origin, key, member.first,
           did_you_mean(member.first, {names.begin(), names.end()}));
    }
  }
};

class HintReader {
 public:
  HintReader(std::optional<int64_t> sequence_axis, std::vector<std::string>& warnings)
      : sequence_axis_(sequence_axis), warnings_(warnings) {}

  ModuleHint read(const std::string& pattern, const Part& part) {
    ModuleHint hint{pattern};
    if (part.value.object() == nullptr) {
      hint.style = static_cast<Style>(part.setting().choice(kStyles));
    } else {
      read_long_form(part, hint);
    }
    if (sequence_axis_ && (hint.style == Style::kColumn || hint.style == Style::kRow)) {
      (hint.style == Style::kColumn ? hint.inputs : hint.outputs)
          .push_back({"0", {*sequence_axis_}});
    }
    return hint;
  }

 private:
  void read_long_form(const Part& part, ModuleHint& hint) {
    part.allow({"style", "parts", "parameters", "inputs", "outputs"});
    if (part["style"].is_given()) {
      hint.style = static_cast<Style>(part["style"].setting().choice(kStyles));
    }
    if (part["parts"].is_given() && hint.style != Style::kColumn) {
      fail(R"({}: "{}" needs the style "column")", part.origin, part["parts"].key);
    }
    const std::optional<int64_t> parts = read_parts(part["parts"]);
    hint.parts = parts.value_or(1);
    if (!parts) hint.style = Style::kWhole;
    if (part["parameters"].is_given() && part["parameters"].value.object() == nullptr) {
      part["parameters"].setting().refuse(R"(an object of names and axes, as in {"weight": 0})");
    }
    hint.parameters = read_named(part["parameters"]);
    hint.inputs = read_slots(part["inputs"]);
    hint.outputs = read_slots(part["outputs"]);
  }

  // A count, or the size of each. Nothing if those differ.
  std::optional<int64_t> read_parts(const Part& part) {
    const Json::Array& items = part.value.items();
    if (items.empty()) return part.is_given() ? part.setting().whole(1, kMostRanks) : 1;
    Shape sizes;
    for (const Json& item : items) {
      sizes.push_back(Setting{part.origin, part.key, item}.whole(1, INT64_MAX));
    }
    if (std::ranges::count(sizes, sizes.front()) == std::ssize(sizes)) return std::ssize(sizes);
    warnings_.push_back(
        fmt::format(R"({}: "{}" differ in size, so those tensors are not placed in the whole)",
                    part.origin, part.key));
    return std::nullopt;
  }

  void add_split(const std::string& name, const Part& part, NamedSplits& splits) {
    if (!part.is_given()) return;
    if (part.value.object() == nullptr) return splits.push_back({name, {part.axis()}});
    part.allow({"axis", "parts"});
    const int64_t axis = part["axis"].axis();
    if (const auto parts = read_parts(part["parts"])) splits.push_back({name, {axis, *parts}});
  }

  NamedSplits read_named(const Part& part) {
    NamedSplits splits;
    for (const auto& [name, value] : part.value.members()) {
      add_split(name, part.part(name, value), splits);
    }
    return splits;
  }

  // One split for the first, a list by position, or an object by position and keyword.
  NamedSplits read_slots(const Part& part) {
    if (part.value.object() != nullptr && !part["axis"].is_given()) return read_named(part);
    NamedSplits splits;
    if (part.value.array() == nullptr) add_split("0", part, splits);
    for (size_t at = 0; at < part.value.items().size(); ++at) {
      const std::string position = std::to_string(at);
      add_split(position, part.part(position, part.value.items()[at]), splits);
    }
    return splits;
  }

  std::optional<int64_t> sequence_axis_;
  std::vector<std::string>& warnings_;
};

void read_order(const Part& all, ShardHints& hints) {
  const Part order = all["order"];
  if (order.is_given()) hints.order = order.setting().text();
  // The products of the sizes before and after tp. One with a size that is not given is 0.
  std::array<int64_t, 2> sides{1, 1};
  std::vector<std::string_view> seen;
  for (size_t start = 0; start <= hints.order.size();) {
    const size_t end = std::min(hints.order.find('-', start), hints.order.size());
    const std::string_view name = std::string_view(hints.order).substr(start, end - start);
    if (std::ranges::count(kDimensions, name) == 0 || std::ranges::count(seen, name) > 0) {
      order.setting().refuse(fmt::format(R"(some of "{}", each once, as in "tp-dp-pp")",
                                         fmt::join(kDimensions, "\", \"")));
    }
    const int64_t size = all[name].is_given() ? all[name].setting().whole(1, kMostRanks) : 0;
    if (name != "tp") sides[static_cast<size_t>(std::ranges::count(seen, "tp"))] *= size;
    seen.push_back(name);
    start = end + 1;
  }
  if (std::ranges::count(seen, "tp") == 0) order.setting().refuse(R"(an order that has "tp")");
  if (sides[0] == 0 && sides[1] == 0) {
    fail(R"({}: with the order "{}", "{}" needs the sizes before "tp" or those after it)",
         all.origin, hints.order, all.key);
  }
  hints.knows_sizes_before = sides[0] > 0;
  hints.sizes_beside = sides[hints.knows_sizes_before ? 0 : 1];
}

std::optional<AxisSplit> split_in(const NamedSplits& splits, std::string_view name) {
  const auto found =
      std::ranges::find_if(splits, [&](const auto& named) { return matches(named.first, name); });
  return found == splits.end() ? std::nullopt : std::optional(found->second);
}

bool ends_in_axis_of(const Shape& shape, const Shape& weight, size_t axis) {
  return weight.size() == 2 && !shape.empty() && shape.back() == weight[axis];
}

}  // namespace

std::optional<AxisSplit> ModuleHint::of_parameter(const std::string& name, const Shape& shape,
                                                  const Shape& weight) const {
  if (const auto named = split_in(parameters, name)) return named;
  if (style == Style::kWhole || weight.size() != 2) return std::nullopt;
  if (name == "weight") return AxisSplit{style == Style::kRow ? 1 : 0, parts};
  const bool is_split_bias = name == "bias" && style != Style::kRow && shape == Shape{weight[0]};
  return is_split_bias ? std::optional(AxisSplit{0, parts}) : std::nullopt;
}

std::optional<AxisSplit> ModuleHint::of_input(std::string_view slot, const Shape& shape,
                                              const Shape& weight) const {
  if (const auto named = split_in(inputs, slot)) return named;
  const bool is_split = style == Style::kRow && slot == "0" && ends_in_axis_of(shape, weight, 1);
  return is_split ? std::optional(AxisSplit{-1}) : std::nullopt;
}

std::optional<AxisSplit> ModuleHint::of_output(std::string_view slot, const Shape& shape,
                                               const Shape& weight) const {
  if (const auto named = split_in(outputs, slot)) return named;
  const bool is_split = style == Style::kColumn && slot == "0" && ends_in_axis_of(shape, weight, 0);
  return is_split ? std::optional(AxisSplit{-1, parts}) : std::nullopt;
}

bool ModuleHint::is_for(const std::string& path, std::string_view class_name) const {
  // fully_shard gives a module a class of its own.
  constexpr std::string_view kSharded = "FSDP";
  const bool was_of_class =
      class_name.starts_with(kSharded) && matches(pattern, class_name.substr(kSharded.size()));
  return was_of_class || matches(pattern, class_name) || matches(pattern, path) ||
         matches("*." + pattern, path);
}

std::optional<Share> ShardHints::share_of(int64_t rank, int64_t world_size) const {
  if (rank >= world_size || world_size % (tp * sizes_beside) != 0) return std::nullopt;
  const int64_t stride = knows_sizes_before ? sizes_beside : world_size / (tp * sizes_beside);
  return Share{rank / stride % tp, tp};
}

ShardHints read_shard_hints(const Setting& setting, std::vector<std::string>& warnings) {
  if (setting.value.object() == nullptr) {
    setting.refuse(R"(an object such as {"tp": 2, "modules": {"RowParallelLinear": "row"}})");
  }
  const Part all{setting.origin, std::string(setting.key), setting.value};
  all.allow({"tp", "cp", "ep", "dp", "pp", "order", "sequence_axis", "modules"});
  ShardHints hints;
  hints.tp = all["tp"].setting().whole(1, kMostRanks);
  read_order(all, hints);

  const Part modules = all["modules"];
  if (modules.is_given() && modules.value.object() == nullptr) {
    modules.setting().refuse(R"(an object of patterns and styles, as in {"*.fc2": "row"})");
  }
  const Part sequence = all["sequence_axis"];
  HintReader reader(sequence.is_given() ? std::optional(sequence.axis()) : std::nullopt, warnings);
  for (const auto& [pattern, value] : modules.value.members()) {
    hints.modules.push_back(reader.read(pattern, modules.part(pattern, value)));
  }
  return hints;
}

}  // namespace tensorprobe
