#include "tensorprobe/capture/dumper/dumper_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/capture/setting.h"

namespace tensorprobe {
namespace {

template <size_t Count>
using Words = std::array<std::string_view, Count>;

constexpr std::string_view kExceptionTask = "exception_dump";
constexpr Words<4> kTasks{"statistics", "tensor", "overflow_check", kExceptionTask};
constexpr Words<3> kCheckModes{"aicore", "atomic", "all"};
constexpr Words<16> kStatistics{"max",        "min",
                                "mean",       "avg",
                                "l2norm",     "count",
                                "nan count",  "negative inf count",
                                "zero count", "positive inf count",
                                "md5",        "negative zero count",
                                "hash",       "positive zero count",
                                "hash:md5",   "hash:sha1"};
constexpr std::string_view kWithoutEffect =
    "scope slice request_id bench_path diff_nums online_run_ut disk_budget enable_dataloader "
    "dump_enable reread parallel";
constexpr int64_t kMostDevices = 64;

const Json& value_of(const std::optional<Settings>& file, const Settings& arguments,
                     std::string_view key) {
  return arguments.values[key].is_null() && file ? file->values[key] : arguments.values[key];
}

template <size_t Count>
std::string chosen(const Setting& setting, const Words<Count>& choices) {
  return std::string(choices[setting.choice(choices)]);
}

void read_statistics(const Setting& setting, DumperSettings& settings) {
  if (setting.value.array() == nullptr) {
    const size_t mode = setting.choice(Words<3>{"statistics", "md5", "hash"});
    if (mode > 0) settings.statistics.emplace_back(mode == 1 ? "md5" : "hash");
    return;
  }
  if (!setting.value.items().empty()) settings.statistics.clear();
  for (const Json& item : setting.value.items()) {
    const std::string name = chosen({setting.origin, setting.key, item}, kStatistics);
    settings.statistics.push_back(name == "mean" ? "avg" : name);
  }
}

// False for a key that is the same at every level.
bool read_own_key(const Setting& setting, DumperSettings& settings) {
  if (setting.key == "summary_mode") {
    read_statistics(setting, settings);
  } else if (setting.key == "check_mode") {
    settings.check_mode = chosen(setting, kCheckModes);
  } else if (setting.key == "file_format") {
    settings.file_format = chosen(setting, Words<2>{"npy", "bin"});
  } else if (setting.key == "device") {
    settings.device = chosen(setting, Words<2>{"host", "device"});
  } else if (setting.key == "precision") {
    settings.precision = chosen(setting, Words<2>{"low", "high"});
  } else {
    return false;
  }
  return true;
}

class Splitter {
 public:
  Splitter(DumperSettings& settings, std::string task)
      : settings_(settings), task_(std::move(task)) {}

  // Takes the keys that only the dumper has, and returns the others.
  Json rest_of(const Json& values, const std::string& origin) {
    if (values.object() == nullptr) return values;
    Json::Object rest;
    for (const auto& [key, value] : values.members()) {
      if (value.is_null() || key == "level" || key == "task") continue;
      if (key == task_) {
        rest.emplace_back(settings_.dumps_exceptions ? "tensor" : key, rest_of(value, origin));
      } else if (is_one_of(key, kWithoutEffect)) {
        if (value == Json(Json::Array{}) || value == Json(false) || value == Json("")) continue;
        warnings.push_back(fmt::format(
            R"({}: "{}" is ignored: MindSpore's dumper, at level "L2", has no such setting)",
            origin, key));
      } else if (std::ranges::count(kTasks, key) == 0 &&
                 !read_own_key({origin, key, value}, settings_)) {
        rest.emplace_back(key, value);
      }
    }
    return rest;
  }

  std::vector<std::string> warnings;

 private:
  DumperSettings& settings_;
  std::string task_;
};

void check_patterns(const std::vector<std::string>& list, const std::string& origin) {
  constexpr std::string_view kPattern = "name-regex(";
  for (const std::string& entry : list) {
    if (!entry.starts_with(kPattern) || !entry.ends_with(')')) continue;
    try {
      [[maybe_unused]] const std::regex compiled(
          entry.substr(kPattern.size(), entry.size() - kPattern.size() - 1));
    } catch (const std::regex_error& error) {
      fail(R"({}: "list" has {}, which is no regular expression: {})", origin, entry, error.what());
    }
  }
}

std::string iterations(const IndexSet& steps) {
  std::vector<std::string> parts;
  for (const auto& [first, last] : steps.ranges) {
    if (first < kIdleIteration)
      parts.push_back(fmt::format("{}-{}", first, std::min(last, kIdleIteration - 1)));
  }
  if (parts.empty()) parts.push_back(fmt::format("0-{}", kIdleIteration - 1));
  return fmt::format("{}", fmt::join(parts, "|"));
}

int64_t debug_mode(const DumperSettings& settings, const DumperHost& host) {
  constexpr int64_t kOfExceptions = 4;
  if (settings.dumps_exceptions) return kOfExceptions;
  if (!settings.config.checks_overflow() || needs_reducing(settings, host)) return 0;
  return std::ranges::find(kCheckModes, settings.check_mode) - kCheckModes.begin() + 1;
}

}  // namespace

std::string_view DumperSettings::task() const {
  return dumps_exceptions ? kExceptionTask : task_name(config.task);
}

bool DumperSettings::wants_checksums() const {
  return std::ranges::any_of(statistics, [](const std::string& name) {
    return name == "md5" || name.starts_with("hash");
  });
}

bool asks_for_kernels(const std::optional<Settings>& file, const Settings& arguments) {
  return value_of(file, arguments, "level").text() == "L2";
}

DumperSettings make_dumper_settings(const std::optional<Settings>& file,
                                    const Settings& arguments) {
  const std::string& origin = file ? file->origin : arguments.origin;
  const Json& given = value_of(file, arguments, "task");
  const std::string task = given.is_null()
                               ? "statistics"
                               : chosen({origin + R"( at level "L2")", "task", given}, kTasks);
  DumperSettings settings{.dumps_exceptions = task == kExceptionTask};
  Splitter splitter(settings, task);
  std::optional<Settings> rest = file;
  if (file) rest->values = splitter.rest_of(file->values, origin);
  Json::Object overrides = splitter.rest_of(arguments.values, arguments.origin).members();
  overrides.emplace_back("task", settings.dumps_exceptions ? "tensor" : task);
  Config& config = settings.config = make_config(rest, {overrides, arguments.origin});
  config.level = Level::kL2;
  config.warnings.insert(config.warnings.end(), splitter.warnings.begin(), splitter.warnings.end());
  if (!config.data_mode.forward || !config.data_mode.backward) {
    config.warnings.push_back(
        origin + R"(: MindSpore's dumper takes both directions, whatever "data_mode" says)");
  }
  check_patterns(config.list, origin);
  return settings;
}

bool needs_reducing(const DumperSettings& settings, const DumperHost& host) {
  return settings.config.checks_overflow()
             ? host.device != "Ascend"
             : settings.config.task == Task::kStatistics && host.device == "CPU";
}

Json dumper_json(const DumperSettings& settings, const DumperHost& host, const Path& path) {
  const Config& config = settings.config;
  if (settings.dumps_exceptions && host.device != "Ascend")
    fail(R"(the task "exception_dump" needs Ascend; on the {}, MindSpore would save nothing)",
         host.device);
  Json::Array devices;
  for (int64_t device = 0; device < kMostDevices; ++device) devices.emplace_back(device);
  const int64_t mode = debug_mode(settings, host);
  const bool has_statistics = config.task == Task::kStatistics && !needs_reducing(settings, host);
  const DataMode& sides = config.data_mode;
  Json::Object common{{"op_debug_mode", mode},
                      {"dump_mode", config.list.empty() ? 0 : 1},
                      {"path", path.string()},
                      {"net_name", kDumpedNet},
                      {"iteration", iterations(config.steps)},
                      {"saved_data", has_statistics ? "statistic" : "tensor"},
                      {"input_output", sides.input == sides.output ? 0
                                       : sides.input               ? 1
                                                                   : 2},
                      {"kernels", Json::Array(config.list.begin(), config.list.end())},
                      {"support_device", std::move(devices)}};
  if (has_statistics) {
    common.emplace_back("statistic_category",
                        Json::Array(settings.statistics.begin(), settings.statistics.end()));
  }
  if (mode != 0 && !settings.dumps_exceptions)
    common.emplace_back("overflow_number",
                        config.overflow_nums == kNoLimit ? 0 : config.overflow_nums);
  if (host.has_graph_engine) {
    common.emplace_back("file_format", settings.file_format);
    return Json::Object{{"common_dump_settings", std::move(common)}};
  }
  Json::Object each{{"enable", !config.async_dump || host.device != "Ascend"},
                    {"trans_flag", true}};
  if (has_statistics) {
    each.emplace_back("stat_calc_mode", settings.device);
    each.emplace_back("device_stat_precision_mode", settings.precision);
  }
  return Json::Object{{"common_dump_settings", std::move(common)},
                      {"e2e_dump_settings", std::move(each)}};
}

}  // namespace tensorprobe
