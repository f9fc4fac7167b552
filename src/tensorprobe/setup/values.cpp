#include "tensorprobe/setup/values.h"

#include <cmath>
#include <set>

#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"

namespace tensorprobe::setup {
namespace {

// Each stands for the first of its group.
constexpr std::string_view kSynonyms[] = {"1 true yes on",
                                          "0 false no off",
                                          "null none ~",
                                          "inf .inf +.inf",
                                          "-inf -.inf",
                                          "bfloat16 bf16 torch.bfloat16",
                                          "float16 fp16 half torch.float16 torch.half",
                                          "float32 fp32 torch.float32 torch.float",
                                          "float64 fp64 double torch.float64 torch.double"};

bool is_enclosed(std::string_view text, std::string_view marks) {
  return text.size() >= 2 && text.front() == marks[0] && text.back() == marks[1];
}

std::string_view inside(std::string_view text) { return text.substr(1, text.size() - 2); }

std::string_view unquoted(std::string_view value) {
  while (is_enclosed(value, "''") || is_enclosed(value, "\"\"")) value = inside(value);
  return value;
}

std::string scalar_meaning(std::string_view value) {
  value = unquoted(value);
  if (const std::optional<Number> number = typed_number(value)) {
    const double* real = std::get_if<double>(&*number);
    const bool is_whole = real != nullptr && std::abs(*real) < 9e18 && *real == std::floor(*real);
    return number_text(is_whole ? Number(static_cast<int64_t>(*real)) : *number);
  }
  const std::string lower = lower_case(value);
  for (const std::string_view group : kSynonyms) {
    if (!holds(lower, " ") && is_one_of(lower, group))
      return std::string(group.substr(0, group.find(' ')));
  }
  return std::string(value);
}

bool is_plain(const Json& value) {
  return value.object() == nullptr && std::ranges::all_of(value.items(), is_plain);
}

std::string text_of(const Json& value) {
  if (value.string() != nullptr) return value.text();
  if (value.array() == nullptr) return compact_json(value);
  Words items;
  for (const Json& item : value.items()) items.push_back(text_of(item));
  return list_text(items);
}

class Flattener {
 public:
  Flattener(const std::string& source, Entries& entries) : source_(source), entries_(entries) {}

  void add(const std::string& path, const Json& value) {
    if (is_plain(value)) {
      entries_.push_back({path, text_of(value), source_});
      return;
    }
    const std::string prefix = path.empty() ? "" : path + ".";
    // A list of variables, as Kubernetes has it. The name says whether the value is a secret.
    if (value.members().size() == 2 && value["name"].string() && !value["value"].is_null())
      return add(prefix + value["name"].text(), value["value"]);
    for (size_t index = 0; index < value.items().size(); ++index)
      add(prefix + std::to_string(index), value.items()[index]);
    std::set<std::string_view> taken;
    add_members(prefix, value, taken);
  }

 private:
  void add_members(const std::string& prefix, const Json& map, std::set<std::string_view>& taken) {
    constexpr std::string_view kMerge = "<<";
    const std::set<std::string_view> overridden = taken;
    for (const auto& [key, member] : map.members()) {
      if (key == kMerge || overridden.contains(key)) continue;
      taken.insert(key);
      add(prefix + key, member);
    }
    const Json& merged = map[kMerge];
    if (merged.object() != nullptr) add_members(prefix, merged, taken);
    for (const Json& item : merged.items()) add_members(prefix, item, taken);
  }

  const std::string& source_;
  Entries& entries_;
};

}  // namespace

std::optional<Number> typed_number(std::string_view value) {
  std::string digits(value.substr(value.starts_with('+') ? 1 : 0));
  // More than three digits after an underscore make a name, such as 2024_0101.
  const Words groups = split(digits, "_");
  if (groups.size() > 1 && std::all_of(groups.begin() + 1, groups.end(),
                                       [](const std::string& group) { return group.size() == 3; }))
    std::erase(digits, '_');
  return parse_number(digits);
}

bool is_switch_word(std::string_view value) {
  return !holds(value, " ") && is_one_of(lower_case(value), "true false yes no on off none null");
}

std::string meaning_of(std::string_view value) {
  value = trimmed(value);
  const bool is_list = is_enclosed(value, "[]") || is_enclosed(value, "()");
  std::string spaced;
  for (const char letter : is_list ? inside(value) : value) {
    const bool is_bracket = letter == '[' || letter == ']';
    spaced += is_bracket ? std::string{' ', letter, ' '} : std::string(1, letter);
  }
  Words items = split(spaced, ", ");
  const auto is_number = [](const std::string& item) { return typed_number(item).has_value(); };
  if (!is_list && (items.size() < 2 || !std::ranges::all_of(items, is_number)))
    return scalar_meaning(value);
  for (std::string& item : items) item = scalar_meaning(item);
  return items.size() == 1 ? items.front() : list_text(items);
}

std::string meaning_of(std::string_view name, std::string_view value) {
  const Words words = words_of(leaf_of(name));
  const std::string_view bare = unquoted(trimmed(value));
  const bool is_label =
      !words.empty() &&
      is_one_of(words.back(), "version ver revision rev release tag branch commit name");
  return is_label && typed_number(bare) ? std::string(bare) : meaning_of(value);
}

std::string list_text(const Words& items) {
  std::string text = "[";
  for (const std::string& item : items) text.append(&item == items.data() ? "" : ", ").append(item);
  return text + "]";
}

void flatten(const Json& tree, const std::string& source, Entries& entries) {
  Flattener(source, entries).add("", tree);
}

Entries entries_of(const Json& object) {
  Entries entries;
  for (const auto& [name, value] : object.members()) entries.push_back({name, text_of(value)});
  return entries;
}

}  // namespace tensorprobe::setup
