#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/json_nodes.h"
#include "tensorprobe/base/limits.h"

namespace tensorprobe {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(MappedFile::kPadding >= simdjson::SIMDJSON_PADDING);
constexpr ptrdiff_t kResidentBytes = 2 * kMiB;
// Fresh pages cost more than parsing them. So a text up to this size stays mapped until it has been
// read, and its index is made in the memory of the one before.
constexpr size_t kSmallText = 16 * kMiB;
thread_local ondemand::parser idle_parser;

using Kind = JsonNode::Kind;

// The text up to the closing quote, which is known to be there, unless it has an escape. It is
// searched eight bytes at a time, which the padding allows.
std::optional<std::string_view> plain_key(const char* begin) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto zeros_in = [](uint64_t word) { return (word - kOnes) & ~word & (0x80 * kOnes); };
  for (size_t size = 0;; size += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, begin + size, sizeof word);
    const uint64_t found = zeros_in(word ^ ('"' * kOnes)) | zeros_in(word ^ ('\\' * kOnes));
    if (found == 0) continue;
    size += static_cast<size_t>(std::countr_zero(found)) / 8;
    return begin[size] == '"' ? std::optional(std::string_view(begin, size)) : std::nullopt;
  }
}

// The same for a string's whole token, which may be long.
std::optional<std::string_view> plain_text(std::string_view token) {
  if (token.find('\\') != std::string_view::npos) return std::nullopt;
  return token.substr(1, token.rfind('"') - 1);
}

[[gnu::always_inline]] inline std::string_view key_of(ondemand::field& field) {
  const std::optional<std::string_view> plain = plain_key(field.key().raw());
  return plain ? *plain : field.unescaped_key().value();
}

// Most numbers in a dump are extents, strides and ranks.
bool read_small_count(std::string_view token, Number& number) {
  constexpr size_t kMostDigits = 9;
  if (token.empty() || token.size() > kMostDigits) return false;
  int64_t count = 0;
  for (const char digit : token) {
    if (digit < '0' || digit > '9') return false;
    count = 10 * count + (digit - '0');
  }
  number = count;
  return true;
}

class Parser {
 public:
  // The text is padded. If it is a file's, the pages that have been parsed are given back.
  Parser(std::string_view text, std::string_view origin, const MappedFile* file = nullptr)
      : text_(text),
        origin_(origin),
        file_(text.size() > kSmallText ? file : nullptr),
        position_(text.data()),
        released_(position_) {}

  Json parse(std::string_view streamed_key, const NodeVisitor& visit) {
    const size_t first = text_.find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos) fail("{}: the file is empty", origin_);
    if (text_[first] != '{') fail("{}: not a JSON object", origin_);
    try {
      ondemand::parser parser = std::exchange(idle_parser, ondemand::parser());
      ondemand::document document =
          parser.iterate(text_.data(), text_.size(), text_.size() + simdjson::SIMDJSON_PADDING);
      if (file_ != nullptr) file_->release_memory();
      nodes_.push_back({.kind = Kind::kObject});
      for (ondemand::field field : document.get_object()) {
        const std::string_view key = key_of(field);
        if (visit && !key.empty() && key == streamed_key) {
          stream(field.value(), visit);
          nodes_.push_back({.key = key, .kind = Kind::kObject});
        } else {
          read(key, field.value(), 1);
        }
        ++nodes_[0].size;
      }
      nodes_[0].extent = static_cast<uint32_t>(nodes_.size());
      if (document.current_location().get(position_) == simdjson::SUCCESS) {
        refuse("more text follows the closing brace");
      }
      const bool is_visited = visit && streamed_key.empty();
      if (is_visited) visit(nodes_[0]);
      Json root = is_visited ? Json() : nodes_[0].json();
      if (text_.size() <= kSmallText) idle_parser = std::move(parser);
      return root;
    } catch (const simdjson::simdjson_error& error) {
      explain(error);
    }
  }

 private:
  void stream(ondemand::value object, const NodeVisitor& visit) {
    const size_t at = nodes_.size();
    for (ondemand::field field : object.get_object()) {
      const std::string_view key = key_of(field);
      read(key, field.value(), 2);
      visit(nodes_[at]);
      nodes_.resize(at);
      release_memory();
    }
  }

  void release_memory() {
    if (file_ == nullptr || position_ - released_ < kResidentBytes) return;
    file_->release_memory();
    released_ = position_;
  }

  // Inlined, simdjson's iterators stay in registers. Copying them would double the time.
  [[gnu::always_inline]] void read(std::string_view key, ondemand::value value, int depth) {
    if (depth > kMostNesting) refuse(fmt::format("nested more than {} deep", kMostNesting));
    // Scalars are read from the raw token, since simdjson itself refuses NaN and Infinity.
    const std::string_view token = value.raw_json_token();
    position_ = token.data();
    JsonNode& node = nodes_.emplace_back();
    node.key = key;
    if (token.starts_with('"')) {
      const std::optional<std::string_view> plain = plain_text(token);
      node.text = plain ? *plain : value.get_string().value();
      node.kind = Kind::kString;
    } else if (token.starts_with('[') || token.starts_with('{')) {
      token[0] == '[' ? read_items(value, depth + 1) : read_members(value, depth + 1);
    } else {
      read_scalar(token, node);
    }
  }

  // These complete the last node.
  void read_items(ondemand::value array, int depth) {
    const size_t at = nodes_.size() - 1;
    uint32_t size = 0;
    for (ondemand::value item : array.get_array()) {
      read({}, item, depth);
      ++size;
    }
    close(at, Kind::kArray, size);
  }

  void read_members(ondemand::value object, int depth) {
    const size_t at = nodes_.size() - 1;
    uint32_t size = 0;
    for (ondemand::field field : object.get_object()) {
      const std::string_view key = key_of(field);
      read(key, field.value(), depth);
      ++size;
    }
    close(at, Kind::kObject, size);
  }

  void close(size_t at, Kind kind, uint32_t size) {
    nodes_[at].kind = kind;
    nodes_[at].size = size;
    nodes_[at].extent = static_cast<uint32_t>(nodes_.size() - at);
  }

  void read_scalar(std::string_view token, JsonNode& node) const {
    while (!token.empty() && static_cast<uint8_t>(token.back()) <= ' ') token.remove_suffix(1);
    if (token == "null") return;
    if (token == "true" || token == "false") {
      node.kind = token[0] == 't' ? Kind::kTrue : Kind::kFalse;
      return;
    }
    node.kind = Kind::kNumber;
    if (read_small_count(token, node.value)) return;
    const std::optional<Number> number = parse_number(token);
    if (!number) refuse(fmt::format("expected a value and found '{}'", token.substr(0, 40)));
    node.value = *number;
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
  std::vector<JsonNode> nodes_;
};

NodeVisitor as_json(const MemberVisitor& visit) {
  if (!visit) return nullptr;
  return [&visit](const JsonNode& member) { visit(member.key, member.json()); };
}

}  // namespace

Json parse_json_nodes(std::string_view text, std::string_view origin, std::string_view streamed_key,
                      const NodeVisitor& visit) {
  const simdjson::padded_string padded(text.data(), text.size());
  return Parser({padded.data(), padded.size()}, origin).parse(streamed_key, visit);
}

Json read_json_nodes(const Path& path, std::string_view streamed_key, const NodeVisitor& visit) {
  const MappedFile file{InputFile(path, kMostJsonBytes)};
  return Parser(file.bytes(), path.native(), &file).parse(streamed_key, visit);
}

Json parse_json(std::string_view text, std::string_view origin, std::string_view streamed_key,
                const MemberVisitor& visit) {
  return parse_json_nodes(text, origin, streamed_key, as_json(visit));
}

Json read_json(const Path& path, std::string_view streamed_key, const MemberVisitor& visit) {
  return read_json_nodes(path, streamed_key, as_json(visit));
}

}  // namespace tensorprobe
