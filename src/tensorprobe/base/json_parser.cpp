#include <simdjson.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr int kMaxDepth = 512;

class Parser {
 public:
  Parser(std::string_view text, std::string_view origin)
      : text_(text.data(), text.size()), origin_(origin), position_(text_.data()) {}

  Json parse(std::string_view streamed_key, const MemberVisitor& visit) {
    const size_t first = std::string_view(text_).find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos) fail("{}: the file is empty", origin_);
    if (text_.data()[first] != '{') fail("{}: not a JSON object", origin_);
    try {
      ondemand::parser parser;
      ondemand::document document = parser.iterate(text_);
      Json::Object root;
      for (ondemand::field field : document.get_object()) {
        std::string key(field.unescaped_key().value());
        if (visit && key == streamed_key) {
          for_each_member(field.value(), 1, visit);
          root.emplace_back(std::move(key), Json::Object{});
        } else {
          root.emplace_back(std::move(key), read(field.value(), 1));
        }
      }
      if (document.current_location().get(position_) == simdjson::SUCCESS) {
        refuse("more text follows the closing brace");
      }
      return root;
    } catch (const simdjson::simdjson_error& error) {
      explain(error);
    }
  }

 private:
  template <typename Visit>
  void for_each_member(ondemand::value object, int depth, Visit&& visit) {
    for (ondemand::field field : object.get_object()) {
      const std::string_view key = field.unescaped_key();
      visit(key, read(field.value(), depth + 1));
    }
  }

  Json read(ondemand::value value, int depth) {
    if (depth > kMaxDepth) refuse(fmt::format("nested more than {} deep", kMaxDepth));
    // Scalars are read from the raw token, since simdjson itself refuses NaN and Infinity.
    std::string_view token = value.raw_json_token();
    position_ = token.data();
    if (token.starts_with('"')) return value.get_string().value();
    if (token.starts_with('[')) {
      Json::Array array;
      for (ondemand::value item : value.get_array()) array.push_back(read(item, depth + 1));
      return array;
    }
    if (token.starts_with('{')) {
      Json::Object object;
      for_each_member(value, depth, [&](std::string_view key, Json&& member) {
        object.emplace_back(key, std::move(member));
      });
      return object;
    }
    token = token.substr(0, token.find_first_of(" \t\r\n"));
    if (token == "null") return {};
    if (token == "true" || token == "false") return token == "true";
    if (const auto number = parse_number(token)) return *number;
    refuse(fmt::format("expected a value and found '{}'", token.substr(0, 40)));
  }

  [[noreturn]] void explain(const simdjson::simdjson_error& error) const {
    switch (error.error()) {
      case simdjson::UTF8_ERROR:
        fail("{}: not valid UTF-8; save the file as UTF-8", origin_);
      case simdjson::UNCLOSED_STRING:
      case simdjson::INCOMPLETE_ARRAY_OR_OBJECT:
        fail("{}: not valid JSON: cut short, or a quote or bracket is not closed", origin_);
      case simdjson::TAPE_ERROR:
        refuse("a comma, colon, quote or bracket is missing or out of place");
      default:
        refuse(error.what());
    }
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    const auto line = 1 + std::count(text_.data(), position_, '\n');
    fail("{}: not valid JSON near line {}: {}", origin_, line, cause);
  }

  const simdjson::padded_string text_;
  std::string_view origin_;
  const char* position_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  return Parser(text, origin).parse("", nullptr);
}

Json parse_json(std::string_view text, std::string_view origin, std::string_view streamed_key,
                const MemberVisitor& visit) {
  return Parser(text, origin).parse(streamed_key, visit);
}

}  // namespace tensorprobe
