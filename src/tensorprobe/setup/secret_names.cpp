#include "tensorprobe/setup/secret_names.h"

#include <cmath>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/effects.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

// These count inside a word, as in PGPASSWORD.
constexpr std::string_view kSecretParts[] = {
    "password", "passwd",    "passphrase", "passcode",      "secret",  "credential",
    "apikey",   "accesskey", "privatekey", "authorization", "webhook", "cookie"};
constexpr std::string_view kSecretWords = "auth oauth bearer creds cred jwt dsn conn subscription";
constexpr std::string_view kSecretEndings =
    "pass pwd pw pat pin sk ak sas sig signature otp psk license";

// With one of the first, a token or a key is a secret. Else, with one of the second, it is not.
constexpr std::string_view kAccessWords =
    "api access private license ssh session refresh hub hf wandb aws github gitlab bot service "
    "client account app master signing encryption";
constexpr std::string_view kModelWords =
    "eos bos pad unk sep cls mask eod eot stop start end special image video audio per max min num "
    "len length dispatcher drop loss level type types prompt response input output text label "
    "labels json fn dim value query heads head layer sort metric content answer reward column "
    "messages padding size dropout split think channels";

// Anywhere in a name, these cast doubt on its value, unless the name ends in one of the next.
constexpr std::string_view kDoubtfulWords = "key keys token tokens api";
constexpr std::string_view kDescribingWords =
    "type types policy mode dtype format method strategy version file path dir args opts options "
    "flags";

// What such a name holds when it is about the data's columns or the vocabulary.
constexpr std::string_view kOrdinaryWords =
    "text texts prompt prompts response responses input inputs output outputs label labels target "
    "targets source data content message messages conversation conversations question answer query "
    "instruction context chosen rejected reward score image images video videos audio id ids mask "
    "attention loss length past key keys value values token tokens logits system tools train val "
    "test eval accuracy auto default all mean sum pad unk cls sep eos bos";

bool is_short_number(std::string_view value) {
  constexpr size_t kMostDigits = 5;
  return typed_number(value) && (value.size() <= kMostDigits || holds(value, "."));
}

// A fraction or a round number. No password is issued so.
bool is_quantity(std::string_view value) {
  const std::optional<Number> number = typed_number(value);
  if (!number) return false;
  const double amount = to_double(*number);
  return holds(value, ".") || holds(value, "e-") ||
         (amount < 1e15 && (std::fmod(amount, 1000) == 0 || std::fmod(amount, 1024) == 0));
}

// Unlike a token of a vocabulary, such as </s> or 151643.
bool could_be_issued(std::string_view value) {
  constexpr size_t kLeast = 8;
  return value.size() >= kLeast && std::ranges::all_of(value, is_alphanumeric) &&
         std::ranges::any_of(value, is_digit) && !typed_number(value);
}

bool has_secret_part(std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(kSecretParts,
                             [&](std::string_view part) { return holds(lower, part); });
}

bool names_token(const Words& words, std::string_view value) {
  const bool has_token = std::ranges::any_of(words, [](const std::string& word) {
    return word.ends_with("token") || is_one_of(word, "key authkey sshkey appkey");
  });
  if (!has_token && !has_any(words, "tokens keys")) return false;
  if (is_short_number(value)) return false;
  if (has_any(words, kAccessWords)) return true;
  if (has_any(words, "token tokens") &&
      could_be_issued(value.starts_with('[') ? value.substr(1, value.find_first_of(",]") - 1)
                                             : value))
    return true;
  return has_token && !has_any(words, kModelWords) &&
         !(has_any(words, "id ids") && (typed_number(value) || value.starts_with('[')));
}

bool grants_access(std::string_view name, std::string_view value) {
  if (value.empty() || is_switch_word(value) || is_one_of(name, "PWD OLDPWD")) return false;
  if (has_secret_part(name)) return true;
  // A config of wandb's or of a sweep puts each value below its name.
  if (is_one_of(leaf_of(name), "value values default") && !section_of(name).empty())
    name = section_of(name);
  Words words = words_of(leaf_of(name));
  if (value.size() == 1 || words.empty() || is_quantity(value)) return false;
  words.back().erase(words.back().find_last_not_of("0123456789") + 1);
  if (words.back() == "api" && has_any({words.begin(), words.end() - 1}, kAccessWords)) return true;
  if (is_one_of(words.back(), "u user login") && holds(value, ":")) return true;
  const Words section = words_of(leaf_of(section_of(name)));
  return has_any(words_of(name), kSecretWords) || is_one_of(words.back(), kSecretEndings) ||
         names_token(words, value) ||
         (!section.empty() && is_one_of(section.back(), "tokens keys") &&
          !has_any(section, kModelWords) && !is_short_number(value));
}

bool is_ordinary(const std::string& item, size_t most_digits) {
  if (typed_number(item)) return item.size() <= most_digits || is_quantity(item);
  if (item.find_last_of("kKMBT") + 1 == item.size() &&
      is_short_number(item.substr(0, item.size() - 1)))
    return true;
  if (item.size() <= 2 || is_switch_word(item) || holds(item, "://")) return true;
  if (item.starts_with('<') && item.ends_with('>')) return true;
  const Words words = split(lower_case(item), "_-./");
  return std::ranges::all_of(
      words, [](const std::string& word) { return is_one_of(word, kOrdinaryWords); });
}

// Nothing tells LOSS_KEY or pass.x from a secret's name, so the value has to clear itself.
bool is_in_doubt(std::string_view name, std::string_view value) {
  if (is_one_of(name, "PWD OLDPWD")) return false;
  Words words = words_of(name);
  for (std::string& word : words) word.erase(word.find_last_not_of("0123456789") + 1);
  std::erase(words, "");
  const bool may_be_password = has_any(words, kSecretEndings);
  if (!may_be_password && !has_any(words, kDoubtfulWords)) return false;
  if (is_one_of(words.back(), kDescribingWords)) return false;
  // A PIN has four digits or more. A count of tokens, or a token's id, has any number.
  const size_t most_digits = may_be_password                  ? 3
                             : has_any(words, "token tokens") ? value.size()
                                                              : 5;
  return !std::ranges::all_of(split(value, " \t\r\n,[](){}\"'"), [&](const std::string& item) {
    return is_ordinary(item, most_digits);
  });
}

constexpr std::string_view kAnyValue = "a:value";

}  // namespace

bool is_secret(std::string_view name, std::string_view value) {
  return grants_access(name, value) || is_in_doubt(name, value);
}

bool may_name_secret(std::string_view name) { return is_secret(name, kAnyValue); }

bool names_secret(std::string_view name) { return grants_access(name, kAnyValue); }

bool surely_names_secret(std::string_view name) {
  return has_secret_part(name) || (names_secret(name) && has_any(words_of(name), kAccessWords));
}

bool keeps_variable(std::string_view name, std::string_view value) {
  if (is_secret(name, value)) return false;
  return value.empty() || is_switch_word(value) || is_short_number(value) ||
         variable_effect(name).effect != Effect::kNone;
}

}  // namespace tensorprobe::setup
