#include "tensorprobe/setup/python_literal.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Json value(int depth) {
    if (depth > kMostNesting) fail("it is nested more than {} deep", kMostNesting);
    if (take('{')) return dictionary(depth);
    if (take('[')) return list(']', depth);
    if (take('(')) return list(')', depth);
    if (!is_at_quote()) return bare();
    // pprint breaks a long string into several.
    std::string text;
    while (is_at_quote()) text += quoted();
    return text;
  }

 private:
  char next() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (rest_.empty()) fail("it is cut short");
    return rest_.front();
  }

  bool is_at_quote() { return next() == '\'' || next() == '"'; }

  bool take(char mark) {
    if (next() != mark) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void end_item(char closer) {
    if (!take(',') && next() != closer) fail("a comma or a '{}' is missing", closer);
  }

  Json dictionary(int depth) {
    Json::Object members;
    while (!take('}')) {
      const Json key = value(depth + 1);
      members.emplace_back(key.text(), take(':') ? value(depth + 1) : Json(true));  // Or a set.
      end_item('}');
    }
    return members;
  }

  Json list(char closer, int depth) {
    Json::Array items;
    while (!take(closer)) {
      items.push_back(value(depth + 1));
      end_item(closer);
    }
    return items;
  }

  std::string quoted() {
    std::string text;
    for (size_t at = 1; at < rest_.size() && rest_[at] != '\n'; ++at) {
      if (rest_[at] == rest_.front()) {
        rest_.remove_prefix(at + 1);
        return text;
      }
      const bool is_escape =
          rest_[at] == '\\' && at + 1 < rest_.size() && holds("\\'\"", rest_.substr(at + 1, 1));
      at += is_escape ? 1 : 0;
      text += rest_[at];
    }
    fail("a quote is not closed");
  }

  std::string bare() {
    size_t length = 0;
    for (int open = 0; length < rest_.size(); ++length) {
      const std::string_view letter = rest_.substr(length, 1);
      if (open == 0 && holds(",:}])\n", letter)) break;
      open += holds("([{<", letter) ? 1 : holds(")]}>", letter) ? -1 : 0;
    }
    if (length == 0) fail("a value is missing");
    const std::string_view text = trimmed(rest_.substr(0, length));
    rest_.remove_prefix(length);
    const size_t address = text.find(" at 0x");
    return address == std::string_view::npos ? std::string(text)
                                             : std::string(text.substr(0, address)) + ">";
  }

  std::string_view rest_;
};

}  // namespace

Json parse_python_literal(std::string_view text) { return Parser(text).value(0); }

}  // namespace tensorprobe::setup
