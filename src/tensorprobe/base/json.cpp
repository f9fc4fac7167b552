#include "tensorprobe/base/json.h"

#include <fmt/core.h>

#include <cmath>

#include "tensorprobe/base/utf8.h"

namespace tensorprobe {
namespace {

// A negative depth means no line breaks.
void append_value(std::string& out, const Json& value, int depth) {
  const int inner = depth < 0 ? depth : depth + 1;
  const auto break_line = [&](int level) {
    if (level >= 0) out.append("\n").append(2 * static_cast<size_t>(level), ' ');
  };
  const auto append_all = [&](std::string_view brackets, const auto& entries, auto append_entry) {
    out += brackets[0];
    for (const auto& entry : entries) {
      if (&entry != entries.data()) out += ',';
      break_line(inner);
      append_entry(entry);
    }
    if (!entries.empty()) break_line(depth);
    out += brackets[1];
  };
  if (const auto* array = value.array()) {
    append_all("[]", *array, [&](const Json& item) { append_value(out, item, inner); });
  } else if (const auto* object = value.object()) {
    append_all("{}", *object, [&](const auto& member) {
      append_json_string(out, member.first);
      out += depth < 0 ? ":" : ": ";
      append_value(out, member.second, inner);
    });
  } else if (const auto* text = value.string()) {
    append_json_string(out, *text);
  } else if (const auto* number = value.number()) {
    append_json_number(out, *number);
  } else {
    out += value.is_null() ? "null" : value.is_true() ? "true" : "false";
  }
}

template <typename T>
const T& or_empty(const T* value) {
  static const T empty{};
  return value != nullptr ? *value : empty;
}

}  // namespace

const Json& Json::operator[](std::string_view key) const {
  for (const auto& [name, value] : members()) {
    if (name == key) return value;
  }
  return or_empty<Json>(nullptr);
}

const Json::Array& Json::items() const { return or_empty(array()); }
const Json::Object& Json::members() const { return or_empty(object()); }
const std::string& Json::text() const { return or_empty(string()); }
bool Json::operator==(const Json& other) const { return value_ == other.value_; }

void append_json_string(std::string& out, std::string_view text) {
  const auto is_plain = [](char letter) {
    const auto code = static_cast<uint8_t>(letter);
    return (code >= 0x20) & (code < 0x80) & (letter != '"') & (letter != '\\');
  };
  out += '"';
  // Nearly all text is plain, and a loop without an exit is vectorised.
  size_t plain = 0;
  for (const char letter : text) plain += is_plain(letter) ? 1 : 0;
  if (plain == text.size()) out += std::exchange(text, {});
  while (!text.empty()) {
    size_t length = 0;
    while (length < text.size() && is_plain(text[length])) ++length;
    if (length == 0) length = utf8_length(text);
    if (length > 0) {
      out += text.substr(0, length);
      text.remove_prefix(length);
      continue;
    }
    const auto code = static_cast<uint8_t>(text.front());
    if (code == '"' || code == '\\') {
      out.append("\\") += text.front();
    } else if (code == '\n') {
      out += "\\n";
    } else {
      out += fmt::format("\\u{:04x}", code < 0x20 ? code : 0xFFFD);
    }
    text.remove_prefix(1);
  }
  out += '"';
}

void append_json_number(std::string& out, const Number& number) {
  const double value = to_double(number);
  if (std::isfinite(value)) {
    append_number(out, number);
  } else {
    out += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
}

void append_json(std::string& out, const Json& value) { append_value(out, value, -1); }

std::string compact_json(const Json& value) {
  std::string out;
  append_json(out, value);
  return out;
}

std::string indented_json(const Json& value) {
  std::string out;
  append_value(out, value, 0);
  return out + '\n';
}

}  // namespace tensorprobe
