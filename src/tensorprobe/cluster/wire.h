#pragma once

// Plain structures as JSON, to go from worker to worker or into finished work. A structure lists
// its fields once, for both directions, in a function that is found beside it:
//
//   auto wire_fields(Wired<Point> auto& point) { return std::tie(point.x, point.y); }
//
// It becomes an array without names, since both ends are the same version.

#include <concepts>
#include <memory>
#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {

template <typename T, typename Structure>
concept Wired = std::same_as<std::remove_const_t<T>, Structure>;

// A type that needs more than a list of fields has overloads of these two instead.
template <typename T>
concept HasWireFunctions = requires(T& value, const Json& json) {
  to_wire_json(value);
  from_wire_json(json, value);
};

namespace wire {

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept Shared = std::same_as<T, std::shared_ptr<typename T::element_type>>;
template <typename T>
concept Tuple = requires {
  typename std::tuple_size<T>::type;
};

template <typename T>
const T& expect(const T* value) {
  if (value == nullptr) fail("a worker's result is not of the form that this version writes");
  return *value;
}

template <typename T>
Json encode(const T& value) {
  if constexpr (HasWireFunctions<T>) {
    return to_wire_json(value);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::same_as<T, Path>) {
    return value.string();
  } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string> ||
                       std::same_as<T, Json>) {
    return value;
  } else if constexpr (Optional<T> || Shared<T>) {
    return value ? Json::Array(1, encode(*value)) : Json::Array();
  } else if constexpr (Tuple<T>) {
    Json::Array items;
    items.reserve(std::tuple_size_v<T>);
    std::apply([&](const auto&... field) { (items.push_back(encode(field)), ...); }, value);
    return items;
  } else if constexpr (std::ranges::range<T>) {
    Json::Array items;
    items.reserve(value.size());
    for (const auto& item : value) items.push_back(encode(item));
    return items;
  } else {
    return encode(wire_fields(value));
  }
}

template <typename T>
void decode(const Json& json, T& value);

template <typename T>
void decode_items(const Json::Array& items, T& container) {
  container.clear();
  for (const Json& item : items) {
    if constexpr (requires { typename T::mapped_type; }) {
      std::pair<typename T::key_type, typename T::mapped_type> entry{};
      decode(item, entry);
      container.insert(container.end(), std::move(entry));
    } else {
      typename T::value_type entry{};
      decode(item, entry);
      container.insert(container.end(), std::move(entry));
    }
  }
}

template <typename T>
void decode(const Json& json, T& value) {
  if constexpr (HasWireFunctions<T>) {
    from_wire_json(json, value);
  } else if constexpr (std::same_as<T, Json>) {
    value = json;
  } else if constexpr (std::same_as<T, bool>) {
    value = expect(json.boolean());
  } else if constexpr (std::is_enum_v<T> || std::integral<T>) {
    value = static_cast<T>(expect(json.integer()));
  } else if constexpr (std::floating_point<T>) {
    value = static_cast<T>(to_double(expect(json.number())));
  } else if constexpr (std::same_as<T, Path> || std::same_as<T, std::string>) {
    value = expect(json.string());
  } else if constexpr (Optional<T>) {
    value.reset();
    for (const Json& item : expect(json.array())) decode(item, value.emplace());
  } else if constexpr (Shared<T>) {
    std::optional<std::remove_const_t<typename T::element_type>> held;
    decode(json, held);
    value = held ? std::make_shared<typename T::element_type>(std::move(*held)) : nullptr;
  } else if constexpr (Tuple<T>) {
    const Json* item =
        expect(json.items().size() == std::tuple_size_v<T> ? json.array() : nullptr).data();
    std::apply([&](auto&... field) { (decode(*item++, field), ...); }, value);
  } else if constexpr (std::ranges::range<T>) {
    decode_items(expect(json.array()), value);
  } else {
    auto fields = wire_fields(value);
    decode(json, fields);
  }
}

}  // namespace wire

// Several texts of any bytes as one, and back.
std::string bundled(const std::vector<std::string>& texts);
std::vector<std::string> unbundled(std::string_view bundle);

// For results that list many things alike.
std::string deflated(std::string_view bytes);
std::string inflated(std::string_view bytes);

template <typename T>
std::string to_wire(const T& value) {
  std::string text = R"({"value":)";
  append_json(text, wire::encode(value));
  text += '}';
  return text;
}

template <typename T>
T from_wire(std::string_view text) {
  T value{};
  wire::decode(parse_json(text, "a worker's result")["value"], value);
  return value;
}

}  // namespace tensorprobe
