#include "tensorprobe/checkpoint/name_mapping.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/yaml.h"
#include "tensorprobe/compare/renaming.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr std::string_view kTranspose = "transpose(";
constexpr std::string_view kForm = "<target name>: <golden name>";
constexpr std::string_view kAny = "*";

NameMapping::Entry entry_of(const std::string& key, const Json& value, const Path& path) {
  std::string_view to = trimmed(value.text());
  const bool transposes = to.starts_with(kTranspose) && to.ends_with(')');
  if (transposes) to = trimmed(to.substr(kTranspose.size(), to.size() - kTranspose.size() - 1));
  // The checkpoints' names have lost their wrappers by now.
  const Renaming unwrapped;
  NameMapping::Entry entry{key, parts_of(unwrapped(trimmed(key))), parts_of(unwrapped(to)),
                           transposes};
  if (parts_of(trimmed(key)).empty() || value.string() == nullptr) {
    fail("{}: the entry '{}' is not of the form '{}'", path.string(), key, kForm);
  }
  if (std::ranges::count(entry.to, kAny) > std::ranges::count(entry.from, kAny)) {
    fail("{}: the entry '{}' has more * on the right than on the left", path.string(), key);
  }
  return entry;
}

bool opens_with(std::span<const std::string> parts, const Parts& pattern) {
  return pattern.size() <= parts.size() &&
         std::ranges::equal(
             pattern, parts.first(pattern.size()),
             [](const auto& wanted, const auto& part) { return wanted == kAny || wanted == part; });
}

}  // namespace

NameMapping::NameMapping(const Path& path) : path_(path) {
  const Json file = path.extension() == ".json"
                        ? parse_json(strict_json_text(read_typed_text(path)), path.string())
                        : read_yaml(path);
  if (file.object() == nullptr && !file.is_null()) {
    fail("{}: expected lines of the form '{}'", path.string(), kForm);
  }
  std::map<Parts, size_t> seen;
  for (const auto& [key, value] : file.members()) {
    Entry entry = entry_of(key, value, path);
    if (entry.from.empty()) continue;
    if (const auto [first, is_new] = seen.emplace(entry.from, entries_.size()); !is_new) {
      const Entry& earlier = entries_[first->second];
      if (earlier.to == entry.to && earlier.transposes == entry.transposes) continue;
      fail("{}: '{}' is mapped twice", path.string(), key);
    }
    by_start_.emplace(dotted({entry.from.begin(), std::ranges::find(entry.from, kAny)}),
                      entries_.size());
    entries_.push_back(std::move(entry));
  }
}

NameMapping::Entry* NameMapping::longest_at(std::span<const std::string> parts) {
  const auto rank = [](const Entry& entry) {
    return std::pair(entry.from.size(), -std::ranges::count(entry.from, kAny));
  };
  Entry* best = nullptr;
  for (size_t length = 0; length <= parts.size(); ++length) {
    for (auto [found, end] = by_start_.equal_range(dotted(parts.first(length))); found != end;
         ++found) {
      Entry& entry = entries_[found->second];
      if (opens_with(parts, entry.from) && (best == nullptr || rank(entry) > rank(*best))) {
        best = &entry;
      }
    }
  }
  return best;
}

NameMapping::Mapped NameMapping::apply(const std::string& name) {
  if (entries_.empty()) return {name};
  const Parts parts = parts_of(name);
  Parts result;
  Mapped mapped;
  bool is_listed = false;
  for (std::span rest(parts); !rest.empty();) {
    Entry* entry = longest_at(rest);
    if (entry == nullptr) {
      result.push_back(rest.front());
      rest = rest.subspan(1);
      continue;
    }
    entry->is_used = is_listed = true;
    mapped.is_transposed |= entry->transposes;
    size_t wildcard = 0;
    for (const std::string& part : entry->to) {
      while (part == kAny && entry->from[wildcard] != kAny) ++wildcard;
      result.push_back(part == kAny ? rest[wildcard++] : part);
    }
    rest = rest.subspan(entry->from.size());
  }
  mapped.name = is_listed ? dotted(result) : name;
  return mapped;
}

std::string transposing(const std::string& name) { return fmt::format("{}{})", kTranspose, name); }

}  // namespace tensorprobe::checkpoint
