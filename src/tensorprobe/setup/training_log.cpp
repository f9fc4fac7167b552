#include "tensorprobe/setup/training_log.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/setup/entry.h"
#include "tensorprobe/setup/names.h"
#include "tensorprobe/setup/python_literal.h"

namespace tensorprobe::setup {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kVerlKey = "actor_rollout_ref";
constexpr std::string_view kMegatronTitle = "--- arguments ---";

// The lines from that of `at` on, without a terminal's colours.
Words lines_from(std::string_view log, size_t at) {
  constexpr size_t kMostBytes = 8 * kMiB;
  const std::string_view rest = log.substr(log.find_last_of("\r\n", at) + 1, kMostBytes);
  std::string plain;
  for (size_t next = 0; next < rest.size(); ++next) {
    if (rest[next] != '\x1B') {
      plain += rest[next];
    } else {
      next = std::min(rest.find_first_not_of("[;0123456789", next + 1), rest.size());
    }
  }
  return split(plain, "\r\n");
}

// What a launcher or a logger puts before each line of one process.
class Prefix {
 public:
  explicit Prefix(std::string_view text) : text_(text) {
    const size_t process = text.find(" pid=");
    const size_t start = text.rfind('(', process);
    if (process != kNone && start != kNone)
      tag_ = text.substr(start, text.find(')', process) + 1 - start);
  }

  // Nothing for a line of another of Ray's processes.
  std::string_view cut_from(std::string_view line) const {
    if (!tag_.empty()) {
      const size_t at = line.find(tag_);
      if (at == kNone) return {};
      line.remove_prefix(std::min(at + tag_.size() + 1, line.size()));
      return line.substr(0, line.rfind(" [repeated "));
    }
    const auto alike = [](char a, char b) { return a == b || (is_digit(a) && is_digit(b)); };
    const bool has_it = std::ranges::equal(line.substr(0, text_.size()), text_, alike);
    return has_it ? line.substr(text_.size()) : line;
  }

 private:
  std::string text_;
  std::string tag_;
};

// The brace before the last key that opens a dictionary, and is not a value's.
size_t find_dictionary(std::string_view log) {
  for (size_t at = log.rfind(kVerlKey); at != kNone && at > 1; at = log.rfind(kVerlKey, at - 1)) {
    const std::string_view after = log.substr(at + kVerlKey.size(), 2);
    const size_t brace = log.find_last_not_of(" \r\n", at - 2);
    if ((after != "':" && after != "\":") || brace == kNone || log[brace] != '{') continue;
    const size_t before = brace == 0 ? kNone : log.find_last_not_of(' ', brace - 1);
    if (before == kNone || before == 0 || log.substr(before - 1, 2) != "':") return brace;
  }
  return kNone;
}

Json read_dictionary(std::string_view log, size_t at) {
  const Words lines = lines_from(log, at);
  const std::string_view first = lines.front();
  const size_t brace = first.rfind('{', first.find(kVerlKey));
  if (brace == kNone) fail("its first line is too long");
  const Prefix prefix(first.substr(0, brace));
  std::string text(first.substr(brace));
  for (size_t index = 1; index < lines.size(); ++index) {
    const std::string_view line = prefix.cut_from(lines[index]);
    // Other output may come between its lines, but only they are indented.
    if (line.starts_with(' ') || line.starts_with('\t') || line.starts_with('}'))
      text.append("\n").append(line);
  }
  return parse_python_literal(text);
}

// Each line is "  name ....... value".
Json read_table(std::string_view log, size_t at) {
  const Words lines = lines_from(log, at);
  const std::string_view first = lines.front();
  const Prefix prefix(first.substr(0, first.find("---")));
  Json::Object members;
  for (const std::string& whole : lines) {
    const std::string_view line = trimmed(prefix.cut_from(whole));
    if (holds(line, "end of arguments")) return members;
    const size_t gap = line.find(' ');
    if (gap == kNone || !std::ranges::all_of(line.substr(0, gap), is_name_letter)) continue;
    // A name that fills the column has no dots after it.
    const size_t end = std::min(line.find_first_not_of('.', gap + 1), line.size());
    if (end == line.size() || line[end] == ' ')
      members.emplace_back(line.substr(0, gap), trimmed(line.substr(end)));
  }
  fail("it is cut short");
}

}  // namespace

Json read_logged_settings(const Path& path) {
  const MappedFile file(path);
  const std::string_view log = without_byte_order_mark(file.bytes(), path);
  const size_t dictionary = find_dictionary(log);
  const size_t at = dictionary != kNone ? dictionary : log.rfind(kMegatronTitle);
  if (at == kNone) {
    fail("{}: it has neither verl's config, which begins {{'{}':, nor Megatron's arguments",
         path.string(), kVerlKey);
  }
  try {
    return dictionary != kNone ? read_dictionary(log, at) : read_table(log, at);
  } catch (const Error& error) {
    fail("{}: the config that begins on line {} cannot be read: {}", path.string(),
         1 + std::count(log.begin(), log.begin() + at, '\n'), error.what());
  }
}

}  // namespace tensorprobe::setup
