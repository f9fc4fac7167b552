#include "tensorprobe/capture/setting.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe {
namespace {

std::optional<double> bytes_in_unit(std::string unit) {
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  if (unit.ends_with('B')) unit.pop_back();
  if (unit.empty()) return 1;
  const size_t power = std::string_view("KMGT").find(unit.front());
  if (power == std::string::npos || (unit.size() > 1 && unit.substr(1) != "I")) return std::nullopt;
  return std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
}

}  // namespace

void Setting::refuse(std::string_view wanted) const {
  fail("{}: \"{}\" must be {}, not {}", origin, key, wanted, compact_json(value));
}

bool Setting::flag() const {
  if (value.boolean() == nullptr) refuse("true or false");
  return value.is_true();
}

const std::string& Setting::text() const {
  if (value.string() == nullptr) refuse("a string");
  return value.text();
}

size_t Setting::choice(std::span<const std::string_view> choices) const {
  const auto found = std::ranges::find(choices, value.text());
  if (found == choices.end()) refuse(fmt::format("one of \"{}\"", fmt::join(choices, "\", \"")));
  return static_cast<size_t>(found - choices.begin());
}

std::vector<std::string> Setting::strings() const {
  std::vector<std::string> found;
  for (const Json& item : value.items()) {
    if (item.string() != nullptr) found.push_back(item.text());
  }
  if (value.array() == nullptr || found.size() != value.items().size()) refuse("a list of strings");
  return found;
}

IndexSet Setting::indices() const {
  constexpr std::string_view kWanted = R"(a list of numbers and rising ranges, as in [0, "2-5"])";
  if (value.array() == nullptr) refuse(kWanted);
  IndexSet set;
  for (const Json& item : value.items()) {
    const std::string range = item.string() != nullptr ? item.text() : compact_json(item);
    const size_t dash = range.find('-');
    const auto first = parse_index(trimmed(std::string_view(range).substr(0, dash)));
    const auto last = parse_index(trimmed(std::string_view(range).substr(dash + 1)));
    if (!first || !last || *last < *first) refuse(kWanted);
    set.ranges.emplace_back(*first, *last);
  }
  return set;
}

uint64_t Setting::bytes() const {
  const std::string size = value.string() != nullptr ? value.text() : compact_json(value);
  const size_t digits = size.find_last_of("0123456789") + 1;
  const auto count = parse_number(trimmed(std::string_view(size).substr(0, digits)));
  const auto unit = bytes_in_unit(std::string(trimmed(std::string_view(size).substr(digits))));
  const double total = count && unit ? to_double(*count) * *unit : 0;
  if (!(total >= 1 && total < 0x1p63)) refuse(R"(a size, as in "500MB" or "1.5 TiB")");
  return static_cast<uint64_t>(total);
}

int64_t Setting::limit() const {
  const std::string typed = value.string() != nullptr ? value.text() : compact_json(value);
  const double count = to_double(parse_number(trimmed(typed)).value_or(0.0));
  if (count == -1) return kNoLimit;
  if (!(count >= 1 && count < 0x1p63) || count != std::floor(count)) {
    refuse("a whole number from 1 up, or -1 for no limit");
  }
  return static_cast<int64_t>(count);
}

int64_t Setting::whole(int64_t least, int64_t most) const {
  const std::string typed = value.string() != nullptr ? value.text() : compact_json(value);
  const double count = to_double(parse_number(trimmed(typed)).value_or(NAN));
  if (!(count >= static_cast<double>(least) &&
        count <= std::min(static_cast<double>(most), 0x1p62)) ||
      count != std::floor(count)) {
    refuse(most == INT64_MAX ? fmt::format("a whole number from {} up", least)
                             : fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int64_t>(count);
}

DataMode Setting::data_mode() const {
  constexpr std::array<std::string_view, 5> kModes{"all", "forward", "backward", "input", "output"};
  std::array<bool, kModes.size()> named{};
  for (const std::string& mode : strings()) named[Setting{origin, key, mode}.choice(kModes)] = true;
  const auto [all, forward, backward, input, output] = named;
  if (all && (forward || backward || input || output)) refuse(R"(["all"], or a list without it)");
  return {forward || !backward, backward || !forward, input || !output, output || !input};
}

std::vector<Slice> Setting::slices() const {
  constexpr std::string_view kWanted = R"(a list such as [{"dim": 0, "begin": 0, "end": 16}])";
  constexpr std::array<std::string_view, 4> kKeys{"dim", "begin", "end", "size"};
  if (value.array() == nullptr) refuse(kWanted);
  std::vector<Slice> found;
  for (const Json& item : value.items()) {
    if (item.object() == nullptr) refuse(kWanted);
    for (const auto& [name, number] : item.members()) {
      if (std::ranges::count(kKeys, name) == 0) {
        fail(R"({}: a "{}" has no "{}"{})", origin, key, name, did_you_mean(name, kKeys));
      }
      if (!number.is_null() && number.integer() == nullptr) refuse(kWanted);
    }
    const auto integer = [&](std::string_view name) {
      const int64_t* number = item[name].integer();
      return number != nullptr ? std::optional(*number) : std::nullopt;
    };
    found.push_back(
        {integer("dim").value_or(0), integer("begin"), integer("end"), integer("size")});
  }
  return found;
}

bool read_endpoint(const Setting& setting, Endpoint& endpoint) {
  const auto folder = [&] {
    return setting.text().empty() ? Path() : std::filesystem::absolute(setting.text());
  };
  if (setting.key == "host") {
    if (!setting.text().empty()) endpoint.host = setting.text();
  } else if (setting.key == "port") {
    endpoint.port = static_cast<int>(setting.whole(-1, UINT16_MAX));
  } else if (setting.key == "tls_path") {
    endpoint.tls_folder = folder();
  } else if (setting.key == "nfs_path") {
    endpoint.shared_folder = folder();
  } else {
    return false;
  }
  return true;
}

}  // namespace tensorprobe
