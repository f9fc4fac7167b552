#include "tensorprobe/setup/setting_rows.h"

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/setting_pairs.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

using enum Effect;

// A path is compared only as text anyway, so it may begin at a folder that is not known.
bool is_unknown(const Entry& entry) {
  const std::string& value = entry.value;
  for (size_t at = value.find(kUnknown); at != std::string::npos; at = value.find(kUnknown, at)) {
    at += kUnknown.size();
    if (!is_one_of(value.substr(at, value.find('>', at) - at),
                   "HOME PWD USER PYTHONPATH LD_LIBRARY_PATH pwd cd dirname realpath readlink"))
      return true;
  }
  return false;
}

Bearing bearing_of(Item item, const Entry& entry) {
  const std::string& name = entry.name;
  switch (item) {
    case Item::kEnvironment:
      return variable_effect(
          name, !entry.source.empty() && !holds(entry.value, kWithheld) && !is_unknown(entry));
    case Item::kSwitches:
      return switch_effect(name);
    case Item::kGenerators:
      return generator_effect(name);
    case Item::kPackages: {
      std::string plain = normal_name(name);
      std::ranges::replace(plain, '_', '-');
      return package_effect(plain);
    }
    default:
      return hyperparameter_effect(name);
  }
}

// Of each of the values that it was given in turn.
Words meanings_of(Item item, const Entry& entry) {
  std::string_view value = entry.value;
  // Version 2.1 is not 2.10, and a checksum is no number.
  if (item == Item::kPackages || item == Item::kGenerators) return {std::string(value)};
  Words meanings;
  for (size_t end = value.find(kThen); end != std::string_view::npos; end = value.find(kThen)) {
    meanings.push_back(meaning_of(entry.name, value.substr(0, end)));
    value.remove_prefix(end + kThen.size());
  }
  meanings.push_back(meaning_of(entry.name, value));
  return meanings;
}

// Who logs in at an address has no bearing on what is there.
bool is_withheld(const Entry& entry) {
  const size_t at = entry.value.rfind(kWithheld);
  return at != std::string::npos && entry.value[at + kWithheld.size()] != '@';
}

bool is_unused(const Entry& entry) { return entry.value.ends_with(kUnused); }

void set(Row& row, Outcome outcome, Effect effect, std::string_view why) {
  row.outcome = outcome;
  row.effect = effect;
  row.why = why;
}

void judge_lone(Row& row, const Bearing& bearing) {
  const std::string meaning = meanings_of(row.item, row.either()).back();
  const bool is_option = row.item == Item::kHyperparameters || row.item == Item::kMegatron;
  if (meaning == bearing.unset && !meaning.empty()) {
    row.outcome = Outcome::kSame;
  } else if (is_option && meaning == "null" &&
             (row.item == Item::kMegatron || bearing.effect >= kPossible)) {
    set(row, Outcome::kDiffers, kNone, "It has no value on either side.");
  } else if (is_option && bearing.effect != kNone &&
             (meaning == "null" || !is_switch_word(row.either().value))) {
    row.effect = kPossible;
    row.why += " The other side takes the program's default, which may be the same.";
  } else if (is_option && bearing.effect != kNone && meaning == "0") {
    row.effect = kPossible;
  }
}

void judge_pair(Row& row) {
  const Entry& target = *row.target;
  const Entry& golden = *row.golden;
  const Words a = meanings_of(row.item, target);
  const Words b = meanings_of(row.item, golden);
  const Effect at_most_possible = std::max(row.effect, kPossible);
  if (is_withheld(target) || is_withheld(golden)) {
    if (a == b || target.value == kWithheld || golden.value == kWithheld)
      set(row, Outcome::kUnchecked, row.effect, "Its value was withheld: it may be a secret.");
  } else if (is_unknown(target) || is_unknown(golden)) {
    row.effect = at_most_possible;
    if (a == b || is_unknown(target) != is_unknown(golden))
      set(row, Outcome::kUnchecked, row.effect, "Only running the script would tell its value.");
  } else if (a == b && row.matched_by == "similarity") {
    set(row, Outcome::kDiffers, at_most_possible,
        "The names are only alike, and may be those of two settings.");
  } else if (a == b) {
    row.outcome = Outcome::kSame;
  } else if (a.back() == b.back()) {
    set(row, Outcome::kDiffers, at_most_possible,
        "It is given more than once. The last values agree, and most programs take the last.");
  } else if (row.item == Item::kGenerators && is_unused(target) && is_unused(golden)) {
    set(row, Outcome::kDiffers, kNone, "Nothing has drawn from it yet.");
  }
}

}  // namespace

void judge_setting(Row& row) {
  const Entry& entry = row.either();
  Bearing bearing = bearing_of(row.item, entry);
  if (row.target && row.golden) {
    const Bearing other = bearing_of(row.item, *row.golden);
    if (other.effect < bearing.effect) bearing = other;
  }
  if (entry.value == kWithheld && names_secret(entry.name))
    bearing = {kNone, "It is a secret, and only grants access."};
  set(row, Outcome::kDiffers, bearing.effect, bearing.why);
  row.target&& row.golden ? judge_pair(row) : judge_lone(row, bearing);
}

Rows compare_settings(Item item, const Entries& target, const Entries& golden) {
  Rows rows = pair_settings(item, target, golden);
  for (Row& row : rows) judge_setting(row);
  return rows;
}

}  // namespace tensorprobe::setup
