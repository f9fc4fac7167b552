#include "tensorprobe/setup/secrets.h"

#include <utility>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr std::string_view kValueEnds = " \t\r\n\"'";

constexpr std::string_view kTokenPrefixes[] = {
    "hf_",    "sk-",   "sk_",   "ghp_", "gho_", "ghs_", "ghu_",  "github_pat_",
    "glpat-", "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza", "pypi-", "wandb_v1_"};

size_t run_end(std::string_view text, size_t at, bool (*belongs)(char)) {
  while (at < text.size() && belongs(text[at])) ++at;
  return at;
}

bool is_token_letter(char letter) { return is_name_letter(letter) || letter == '-'; }

// The share of letters that are of another kind than the one before: digit, upper or lower case.
double restlessness(std::string_view text) {
  const auto kind = [](char letter) { return is_digit(letter) ? 0 : letter < 'a' ? 1 : 2; };
  int changes = 0;
  for (size_t at = 1; at < text.size(); ++at)
    changes += kind(text[at]) != kind(text[at - 1]) ? 1 : 0;
  return changes / static_cast<double>(text.size());
}

// As the name of a class is: Qwen2VLForConditionalGeneration.
bool is_made_of_words(std::string_view text) {
  size_t letters = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] < 'A' || text[at] > 'Z') continue;
    const size_t end =
        run_end(text, at + 1, [](char letter) { return letter >= 'a' && letter <= 'z'; });
    const std::string word = lower_case(text.substr(at, end - at));
    if (word.size() > 2 && word.find_first_of("aeiouy") != kNone) letters += word.size();
  }
  return letters * 10 >= text.size() * 7;
}

bool looks_issued(std::string_view run, bool may_be_digest) {
  constexpr size_t kLeastAfterPrefix = 12;
  constexpr size_t kLeastAlone = 24;
  std::string longest;
  for (const std::string& piece : split(run, "_-")) {
    if (piece.size() > longest.size()) longest = piece;
  }
  const auto begins = [&](std::string_view prefix) { return run.starts_with(prefix); };
  if (longest.size() >= kLeastAfterPrefix && std::ranges::any_of(kTokenPrefixes, begins))
    return true;
  if (longest.size() < kLeastAlone || is_made_of_words(longest)) return false;
  if (longest.find_first_not_of("0123456789abcdef") == kNone) return !may_be_digest;
  return restlessness(longest) > (std::ranges::any_of(longest, is_digit) ? 0.25 : 0.4);
}

bool is_base64_key(std::string_view text) {
  constexpr size_t kLeast = 32;
  const auto belongs = [](char letter) {
    return is_alphanumeric(letter) || holds("+/=", {&letter, 1});
  };
  return text.size() >= kLeast && std::ranges::all_of(text, belongs) && lower_case(text) != text &&
         restlessness(text) > 0.35 && !is_made_of_words(text);
}

void withhold_issued(std::string& text, bool names_digest) {
  const bool is_url = holds(text, "://");
  for (size_t at = 0; at < text.size(); ++at) {
    size_t end = run_end(text, at, is_token_letter);
    const std::string_view run = std::string_view(text).substr(at, end - at);
    const bool is_folder = !is_url && at > 0 && text[at - 1] == '/';
    const bool is_web_token = run.starts_with("eyJ") && run.size() > 10;
    if (is_web_token) end = std::min(text.find_first_of(kValueEnds, at), text.size());
    if (is_web_token || looks_issued(run, names_digest || is_folder)) {
      text.replace(at, end - at, kWithheld);
      end = at + kWithheld.size();
    }
    at = end;
  }
}

// The user and the password before an @, a URL's query, which may be a signature, and the path of a
// webhook.
void withhold_in_addresses(std::string& text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t end = std::min(text.find_first_of(" \t\r\n", at), text.size());
    std::string word = text.substr(at, end - at);
    const size_t scheme = word.find("://");
    const size_t start = scheme == kNone ? 0 : scheme + 3;
    const size_t sign = word.rfind('@');
    if (sign != kNone && sign > start &&
        (word.find(':', start) < sign || (scheme != kNone && word.find('/', start) > sign)))
      word.replace(start, sign - start, kWithheld);
    if (const size_t query = word.find('?', start); scheme != kNone && query != kNone)
      word.replace(query + 1, kNone, kWithheld);
    const size_t path = word.find('/', start);
    if (scheme != kNone && path != kNone &&
        (holds(word, "://hooks.") || holds(word, "/hook/") || holds(word, "/webhook")))
      word.replace(path + 1, kNone, kWithheld);
    text.replace(at, end - at, word);
    at += word.size();
  }
}

// Where the value after a name begins, as in token=x, "token": "x", --token x and Bearer x.
size_t value_after(std::string_view text, std::string_view name, size_t end) {
  const size_t mark = text.find_first_not_of(" \"'\\]", end);
  if (mark == kNone) return kNone;
  if (text[mark] == '=' || text[mark] == ':') return text.find_first_not_of(' ', mark + 1);
  const bool is_listed =
      (text[mark] == ',' || text[end] == ' ') && text[end] != ']' && surely_names_secret(name);
  if (!name.starts_with('-') && lower_case(name) != "bearer" && !is_listed) return kNone;
  const size_t start = text.find_first_not_of(" ,", text.find_first_not_of("\"'", end));
  if (start == kNone || start == end) return kNone;
  return text[start] != '-' || names_secret(name) ? start : kNone;
}

size_t value_end(std::string_view text, size_t start) {
  if (text[start] == '[' || text[start] == '{')
    return std::max(start, std::min(text.find_last_of("]}"), text.size() - 1)) + 1;
  if (text[start] == '"' || text[start] == '\'')
    return std::min(text.find(text[start], start + 1), text.size() - 1) + 1;
  const size_t end = std::min(text.find_first_of(" \t\r\n", start), text.size());
  const bool is_scheme =
      is_one_of(lower_case(text.substr(start, end - start)), "bearer basic token");
  return is_scheme && end + 1 < text.size() ? std::min(text.find(' ', end + 1), text.size()) : end;
}

size_t line_start(std::string_view text, size_t at) { return text.substr(0, at).rfind('\n') + 1; }
size_t line_end(std::string_view text, size_t at) {
  return std::min(text.find('\n', at), text.size());
}

// In YAML, the value of the key at `key` takes the rest of its line and the deeper lines below.
size_t yaml_value_end(std::string_view text, size_t key, size_t start) {
  const size_t line = line_start(text, key);
  if (text.find_first_not_of(" -\"'", line) < key || !holds(text.substr(key, start - key), ":"))
    return start;
  const size_t indent = text.find_first_not_of(" -", line) - line;
  size_t end = line_end(text, start);
  for (size_t next = text.find_first_not_of(" \t\r\n", end); next != kNone;
       next = text.find_first_not_of(" \t\r\n", end)) {
    const size_t depth = next - line_start(text, next);
    if (depth < indent || (depth == indent && text[next] != '-')) break;
    end = line_end(text, next);
  }
  return end;
}

// Each line of text, joined with those that a backslash continues it on.
std::vector<std::string_view> command_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t at = 0; at <= text.size();) {
    size_t end = line_end(text, at);
    while (end > at && end < text.size() && text[end - 1] == '\\') end = line_end(text, end + 1);
    lines.push_back(text.substr(at, end - at));
    at = end + 1;
  }
  return lines;
}

// Such a command takes its password by position, by a short option or from a pipe.
bool logs_in(std::string_view line) {
  const Words words = split(line, " \t\r\n,;|&[]()\"'");
  return words.size() > 1 && std::ranges::any_of(words, [](const std::string& word) {
           return word.ends_with(".login") ||
                  is_one_of(word, "login sshpass mysql redis-cli htpasswd chpasswd");
         });
}

std::string without_logins(std::string_view text) {
  std::string out;
  for (const std::string_view line : command_lines(text))
    out.append(logs_in(line) ? kWithheld : line).append("\n");
  out.pop_back();
  return out;
}

void withhold_named(std::string& text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t end = run_end(text, at, is_token_letter);
    const std::string name = text.substr(at, end - at);
    const size_t start = name.empty() ? kNone : value_after(text, name, end);
    const size_t key = std::exchange(at, end);
    if (start == kNone || !may_name_secret(name)) continue;
    const size_t last = std::max(value_end(text, start), yaml_value_end(text, key, start));
    const std::string value = text.substr(start, last - start);
    const std::string bare = value.substr(0, value.find_last_not_of(",;]}") + 1);
    if (is_secret(name, bare)) text.replace(start, value.size(), kWithheld);
  }
}

}  // namespace

void Secrets::learn(const Entries& entries) {
  constexpr size_t kShortest = 4;
  for (const Entry& entry : entries) {
    const std::string& value = entry.value;
    if (value.size() >= kShortest && is_secret(entry.name, value) && !holds(kWithheld, value) &&
        meaning_of(value) == value)
      known_.insert(value);
    for (const std::string_view line : command_lines(value)) {
      const Words words = split(line, " \t\r\n,[]\"'");
      if (words.size() > 2 && words[words.size() - 2] == "login" && !words.back().starts_with('-'))
        learn({{"password", words.back()}});
    }
  }
}

std::string Secrets::cleaned(std::string_view text, std::string_view name) const {
  if (is_secret(name, text) || holds(text, "PRIVATE KEY") || is_base64_key(text))
    return std::string(kWithheld);
  if (holds(text, ".") && typed_number(text)) return std::string(text);
  std::string out = without_logins(text);
  for (const std::string& secret : known_) {
    constexpr size_t kShortestPart = 6;  // Shorter ones occur in other text by chance.
    if (secret.size() < kShortestPart && secret != out) continue;
    for (size_t at = out.find(secret); at != kNone; at = out.find(secret, at + kWithheld.size()))
      out.replace(at, secret.size(), kWithheld);
  }
  withhold_in_addresses(out);
  withhold_named(out);
  withhold_issued(out, has_any(words_of(name), "revision commit sha sha256 hash checksum md5"));
  return out;
}

Entries Secrets::cleaned(Entries entries) {
  // One of a list of variables, whose name is the value of its neighbour.
  for (size_t at = 0; at < entries.size(); ++at) {
    Entry& entry = entries[at];
    if (leaf_of(entry.name) != "value") continue;
    for (const size_t next : {at - 1, at + 1}) {
      if (next >= entries.size() || !is_one_of(leaf_of(entries[next].name), "name key") ||
          section_of(entries[next].name) != section_of(entry.name) ||
          !is_secret(entries[next].value, entry.value))
        continue;
      learn({{entries[next].value, entry.value}});
      entry.value = kWithheld;
    }
  }
  learn(entries);
  for (Entry& entry : entries) {
    entry.value = cleaned(entry.value, entry.name);
    // A map's key may be an address or a token too.
    withhold_in_addresses(entry.name);
    withhold_named(entry.name);
    withhold_issued(entry.name, true);
  }
  return entries;
}

Entries Secrets::cleaned_environment(Entries variables) {
  learn(variables);
  for (Entry& variable : variables) {
    const bool is_exported_path =
        !variable.source.empty() && is_one_of(variable.name, "PYTHONPATH LD_LIBRARY_PATH");
    if (!is_exported_path && !keeps_variable(variable.name, variable.value))
      variable.value = kWithheld;
  }
  return cleaned(std::move(variables));
}

SourceLine Secrets::cleaned(SourceLine source) const {
  source.file.erase(0, source.file.find_last_of("/\\") + 1);
  std::string& code = source.code;
  for (size_t at = code.find_first_of("\"'#"); at != kNone; at = code.find_first_of("\"'#", at)) {
    size_t end = at + 1;
    while (end < code.size() && (code[end] != code[at] || code[at] == '#'))
      end += code[end] == '\\' ? 2 : 1;
    const std::string_view blank = code[at] == '#' ? "" : "\"...\"";
    code.replace(at, end + 1 - at, blank);
    at += blank.size();
  }
  code = cleaned(code);
  return source;
}

std::string without_quotation(std::string_view message) {
  for (const std::string_view last :
       {"expected a value", "anchor is not defined", "escape character"}) {
    if (const size_t at = message.find(last); at != kNone)
      message = message.substr(0, at + last.size());
  }
  return std::string(message);
}

}  // namespace tensorprobe::setup
