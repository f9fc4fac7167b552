#include "tensorprobe/capture/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe {
namespace {

// msprobe's keys that this version does not act on, each with the value that asks for nothing.
// Any other value gets a warning.
const Json& inert_defaults() {
  static const Json defaults = parse_json(
      R"({"async_dump": false, "enable_dataloader": false, "dump_enable": true, "acl_config": "",
          "extra_info": true, "risk_level": "ALL", "custom_op_namespaces": [], "scope": [],
          "data_mode": ["all"], "slice": [], "file_format": "npy", "backward_input": [],
          "online_run_ut": false, "nfs_path": "", "host": "", "port": -1, "tls_path": "",
          "request_id": "", "bench_path": "", "diff_nums": 1})",
      "defaults");
  return defaults;
}

// Sections of other tasks, and `precision`: statistics are always computed in high precision.
constexpr std::array<std::string_view, 12> kIrrelevantKeys{
    "statistics", "tensor",     "structure",      "overflow_check", "nan_check",      "run_ut",
    "acc_check",  "grad_probe", "free_benchmark", "diff_check",     "exception_dump", "precision"};

std::optional<int64_t> read_index(std::string_view text) { return parse_index(trimmed(text)); }

class ConfigReader {
 public:
  ConfigReader(Config& config, std::string origin) : config_(config), origin_(std::move(origin)) {}

  void read_top(const Json& settings, const Json& overrides) {
    for (const auto& [key, value] : settings.members()) {
      if (value.is_null() || !overrides[key].is_null()) continue;
      if (key == "task") {
        config_.task = read_choice(key, value, {"statistics", "tensor"});
      } else if (key == "level") {
        config_.level = read_choice(key, value, {"L0", "L1", "mix"});
      } else if (key == "dump_path") {
        if (value.text().empty()) refuse(key, value, "the path of a folder");
        config_.dump_path = value.text();
      } else if (key == "step" || key == "rank") {
        (key == "step" ? config_.steps : config_.ranks) = read_indices(key, value);
      } else {
        pass_over(key, value);
      }
    }
  }

  void read_task_section(const Json& section) {
    if (!section.is_null() && section.object() == nullptr) {
      refuse(config_.task, section, "an object that holds the task's options");
    }
    for (const auto& [key, value] : section.members()) {
      if (value.is_null()) continue;
      if (key == "list" || key == "tensor_list") {
        (key == "list" ? config_.list : config_.tensor_list) = read_strings(key, value);
      } else if (key == "summary_mode") {
        config_.checksums = read_choice(key, value, {"statistics", "md5"}) == "md5";
      } else {
        pass_over(key, value);
      }
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view key, const Json& value, std::string_view wanted) const {
    fail("{}: \"{}\" must be {}, not {}", origin_, key, wanted, compact_json(value));
  }

  std::string read_choice(std::string_view key, const Json& value,
                          const std::vector<std::string_view>& choices) const {
    if (std::ranges::find(choices, value.text()) == choices.end()) {
      refuse(key, value, fmt::format("one of \"{}\"", fmt::join(choices, "\", \"")));
    }
    return value.text();
  }

  std::vector<std::string> read_strings(std::string_view key, const Json& value) const {
    std::vector<std::string> strings;
    for (const Json& item : value.items()) {
      if (item.string() != nullptr) strings.push_back(item.text());
    }
    if (value.array() == nullptr || strings.size() != value.items().size()) {
      refuse(key, value, "a list of strings");
    }
    return strings;
  }

  IndexSet read_indices(std::string_view key, const Json& value) const {
    constexpr std::string_view kWanted = R"(a list of numbers and rising ranges, as in [0, "2-5"])";
    if (value.array() == nullptr) refuse(key, value, kWanted);
    IndexSet set;
    for (const Json& item : value.items()) {
      const std::string text = item.string() != nullptr ? item.text() : compact_json(item);
      const size_t dash = text.find('-');
      const std::optional<int64_t> first = read_index(std::string_view(text).substr(0, dash));
      const std::optional<int64_t> last = read_index(std::string_view(text).substr(dash + 1));
      if (!first || !last || *last < *first) refuse(key, value, kWanted);
      set.ranges.emplace_back(*first, *last);
    }
    return set;
  }

  void pass_over(const std::string& key, const Json& value) {
    const Json& harmless = inert_defaults()[key];
    if (value == harmless || std::ranges::count(kIrrelevantKeys, key) > 0) return;
    config_.warnings.push_back(fmt::format("{}: \"{}\" is ignored: {}", origin_, key,
                                           harmless.is_null()
                                               ? "there is no such setting in this place"
                                               : "this version does not support it"));
  }

  Config& config_;
  std::string origin_;
};

}  // namespace

bool IndexSet::contains(int64_t index) const {
  return ranges.empty() || std::ranges::any_of(ranges, [&](const auto& range) {
           return range.first <= index && index <= range.second;
         });
}

Config load_config(const std::optional<Path>& file, const Json& arguments) {
  Config config;
  ConfigReader(config, "PrecisionDebugger").read_top(arguments, {});
  if (file) {
    const std::string origin = file->string();
    const Json settings = parse_json(strict_json_text(read_typed_text(*file)), origin);
    if (settings["dump_path"].is_null() && arguments["dump_path"].is_null()) {
      fail("{}: \"dump_path\" is missing", origin);
    }
    ConfigReader reader(config, origin);
    reader.read_top(settings, arguments);
    reader.read_task_section(settings[config.task]);
  }
  // The job may change its working directory.
  config.dump_path = std::filesystem::absolute(config.dump_path).lexically_normal();
  return config;
}

}  // namespace tensorprobe
