#include <simdjson.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/base/limits.h"

namespace tensorprobe {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(MappedFile::kPadding >= simdjson::SIMDJSON_PADDING);
constexpr ptrdiff_t kResidentBytes = 2 * kMiB;

// The text up to the closing quote, which is known to be there, unless it has an escape.
std::optional<std::string_view> plain_text(const char* begin) {
  const char* end = begin;
  while (*end != '"' && *end != '\\') ++end;
  if (*end != '"') return std::nullopt;
  return std::string_view(begin, static_cast<size_t>(end - begin));
}

class Parser {
 public:
  // The text is padded. If it is a file's, the pages that have been parsed are given back.
  Parser(std::string_view text, std::string_view origin, const MappedFile* file = nullptr)
      : text_(text), origin_(origin), file_(file), position_(text.data()), released_(position_) {}

  Json parse(std::string_view streamed_key, const MemberVisitor& visit) {
    const size_t first = text_.find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos) fail("{}: the file is empty", origin_);
    if (text_[first] != '{') fail("{}: not a JSON object", origin_);
    try {
      ondemand::parser parser;
      ondemand::document document =
          parser.iterate(text_.data(), text_.size(), text_.size() + simdjson::SIMDJSON_PADDING);
      if (file_ != nullptr) file_->release_memory();
      Json::Object root;
      for (ondemand::field field : document.get_object()) {
        std::string key(field.unescaped_key().value());
        if (visit && key == streamed_key) {
          for_each_member(field.value(), 1, [&](std::string_view name, const Json& member) {
            visit(name, member);
            release_memory();
          });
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
      const std::optional<std::string_view> plain = plain_text(field.key().raw());
      const std::string_view key = plain ? *plain : field.unescaped_key().value();
      visit(key, read(field.value(), depth + 1));
    }
  }

  // Containers are gathered on a stack, so that each is allocated once.
  template <typename Stack>
  static Stack take_from(Stack& stack, size_t first) {
    const auto begin = stack.begin() + static_cast<ptrdiff_t>(first);
    Stack taken(std::make_move_iterator(begin), std::make_move_iterator(stack.end()));
    stack.erase(begin, stack.end());
    return taken;
  }

  void release_memory() {
    if (file_ == nullptr || position_ - released_ < kResidentBytes) return;
    file_->release_memory();
    released_ = position_;
  }

  Json read(ondemand::value value, int depth) {
    if (depth > kMostNesting) refuse(fmt::format("nested more than {} deep", kMostNesting));
    // Scalars are read from the raw token, since simdjson itself refuses NaN and Infinity.
    std::string_view token = value.raw_json_token();
    position_ = token.data();
    if (token.starts_with('"')) {
      const std::optional<std::string_view> plain = plain_text(token.data() + 1);
      return plain ? *plain : value.get_string().value();
    }
    if (token.starts_with('[')) {
      const size_t first = items_.size();
      for (ondemand::value item : value.get_array()) items_.push_back(read(item, depth + 1));
      return take_from(items_, first);
    }
    if (token.starts_with('{')) {
      const size_t first = members_.size();
      for_each_member(value, depth, [&](std::string_view key, Json&& member) {
        members_.emplace_back(key, std::move(member));
      });
      return take_from(members_, first);
    }
    while (!token.empty() && static_cast<uint8_t>(token.back()) <= ' ') token.remove_suffix(1);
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

  std::string_view text_;
  std::string_view origin_;
  const MappedFile* file_;
  const char* position_;
  const char* released_;
  Json::Array items_;
  Json::Object members_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin, std::string_view streamed_key,
                const MemberVisitor& visit) {
  const simdjson::padded_string padded(text.data(), text.size());
  return Parser({padded.data(), padded.size()}, origin).parse(streamed_key, visit);
}

Json read_json(const Path& path, std::string_view streamed_key, const MemberVisitor& visit) {
  const MappedFile file{InputFile(path, kMostJsonBytes)};
  return Parser(file.bytes(), path.native(), &file).parse(streamed_key, visit);
}

}  // namespace tensorprobe
