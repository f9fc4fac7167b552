#include "tensorprobe/monitor/config_file.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/warning.h"

namespace tensorprobe::monitor {
namespace {

bool is_dynamic() {
  const char* value = std::getenv("DYNAMIC_MONITOR");
  return value != nullptr && (strcasecmp(value, "true") == 0 || std::string_view(value) == "1");
}

Json::Object with(Json::Object members, const std::string& key, const Json& value) {
  std::erase_if(members, [&](const auto& member) { return member.first == key; });
  members.emplace_back(key, value);
  return members;
}

}  // namespace

ConfigFile::ConfigFile(const Path& path, Dialect dialect, std::string default_format)
    : path_(std::filesystem::absolute(path)),
      default_format_(std::move(default_format)),
      is_watched_(dialect == Dialect::kFirst && is_dynamic()),
      stamp_(FileStamp::of(path)),
      values_(read_settings(path).values),
      config_{.dialect = dialect} {
  config_ = parse(values_, {});
}

MonitorConfig ConfigFile::parse(const Json& values, const Json::Object& overrides) const {
  Json::Object members = values.members();
  for (const auto& [key, value] : overrides) members = with(std::move(members), key, value);
  const auto read = config_.dialect == Dialect::kSecond ? second_config : first_config;
  return read({std::move(members), origin()}, default_format_);
}

void ConfigFile::override_key(const std::string& key, const Json& value) {
  Json::Object overrides = with(overrides_, key, value);
  const Path output = config_.output;
  config_ = parse(values_, overrides);
  config_.output = output;
  overrides_ = std::move(overrides);
}

bool ConfigFile::refresh() {
  if (!is_watched_) return false;
  const FileStamp stamp = FileStamp::of(path_);
  if (std::exchange(stamp_, stamp) == stamp) return false;
  try {
    Json values = read_settings(path_).values;
    MonitorConfig config = parse(values, {});
    // A relative path must not follow the job to another working directory.
    if (values["output_dir"] == values_["output_dir"]) config.output = config_.output;
    config_ = std::move(config);
    values_ = std::move(values);
    overrides_.clear();
    return true;
  } catch (const std::exception& error) {
    warn(fmt::format("{}; the monitor keeps its earlier settings", error.what()));
    return false;
  }
}

void ConfigFile::switch_off() {
  if (FileStamp::of(path_) != stamp_) return;  // Somebody has just edited it.
  const InputFile file(path_);
  std::string text = file.read(0, file.size());
  const std::string bare = strict_json_text(text);
  const size_t value = bare.find_first_not_of(": \t\r\n", bare.find("\"dynamic_on\"") + 12);
  if (bare.size() != text.size() || value >= text.size() || text.compare(value, 4, "true") != 0)
    return;
  // In place, so that the file keeps its owner, its mode and its links.
  std::fstream(path_, std::ios::in | std::ios::out | std::ios::binary)
      << text.replace(value, 4, "false");
}

}  // namespace tensorprobe::monitor
