#pragma once

// JSON as Python's json module writes it: key order matters, and the bare tokens NaN, Infinity and
// -Infinity are numbers.

#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/number.h"

namespace tensorprobe {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  Json(bool value) : value_(value) {}
  Json(Number value) : value_(value) {}
  Json(double value) : value_(Number(value)) {}
  template <std::integral T>
  Json(T value) : value_(Number(static_cast<int64_t>(value))) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  // Each gives null when the value is of another kind.
  const bool* boolean() const { return std::get_if<bool>(&value_); }
  const Number* number() const { return std::get_if<Number>(&value_); }
  const int64_t* integer() const { return std::get_if<int64_t>(number()); }
  const std::string* string() const { return std::get_if<std::string>(&value_); }
  const Array* array() const { return std::get_if<Array>(&value_); }
  const Object* object() const { return std::get_if<Object>(&value_); }
  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }

  // Each gives an empty or false result when the value is of another kind.
  const Json& operator[](std::string_view key) const;
  const Array& items() const;
  const Object& members() const;
  const std::string& text() const;
  bool is_true() const { return boolean() != nullptr && *boolean(); }

  bool operator==(const Json& other) const;

 private:
  std::variant<std::monostate, bool, Number, std::string, Array, Object> value_;
};

// Bytes that are not UTF-8 become U+FFFD.
void append_json_string(std::string& out, std::string_view text);
void append_json_number(std::string& out, const Number& number);
void append_json(std::string& out, const Json& value);
std::string compact_json(const Json& value);
std::string indented_json(const Json& value);

// Parses a document whose root is an object. `origin` names it in errors. The members of the root's
// object `streamed_key` go to `visit` one at a time, and that object is left empty in the result.
using MemberVisitor = std::function<void(std::string_view key, const Json& value)>;
Json parse_json(std::string_view text, std::string_view origin, std::string_view streamed_key = {},
                const MemberVisitor& visit = nullptr);
Json read_json(const Path& path, std::string_view streamed_key = {},
               const MemberVisitor& visit = nullptr);

}  // namespace tensorprobe
