#include "tensorprobe/capture/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/capture/setting.h"
#include "tensorprobe/capture/shards/hints.h"

namespace tensorprobe {
namespace {

template <size_t Count>
using Words = std::array<std::string_view, Count>;

// Each is in the order of its enum.
constexpr Words<6> kTasks{"statistics",     "tensor",    "structure",
                          "overflow_check", "nan_check", "free_benchmark"};
constexpr Words<5> kLevels{"L0", "L1", "L2", "mix", "debug"};
constexpr Words<3> kSummaryModes{"statistics", "md5", "xor"};
constexpr Words<3> kRiskLevels{"ALL", "FOCUS", "CORE"};

constexpr Words<11> kSections{"statistics",     "tensor",     "structure",     "overflow_check",
                              "nan_check",      "run_ut",     "acc_check",     "grad_probe",
                              "free_benchmark", "diff_check", "exception_dump"};

enum class Place : uint8_t { kTop, kSection, kEither };

struct Key {
  std::string_view name;
  Place place;
  void (*read)(Config& c, const Setting& s);
};

// For msprobe's keys that nothing here acts on: they get a warning if they ask for something.
void unsupported(Config& config, const Setting& setting) {
  static const Json idle = parse_json(
      R"({"acl_config": "", "file_format": "npy", "backward_input": [], "check_mode": "all",
          "device": "host", "is_online": false, "rank_list": []})",
      "defaults");
  if (setting.value == idle[setting.key]) return;
  config.warnings.push_back(fmt::format(R"({}: "{}" is ignored: this version does not support it)",
                                        setting.origin, setting.key));
}

void read_dump_path(Config& config, const Setting& setting) {
  if (setting.value.text().empty()) setting.refuse("the path of a folder");
  config.dump_path = setting.value.text();
}

void read_scope(Config& config, const Setting& setting) {
  config.scope = setting.strings();
  if (config.scope.size() > 2) setting.refuse("the names of a first and a last record");
}

void read_parallel(Config& config, const Setting& setting) {
  config.parallel = std::make_shared<ShardHints>(read_shard_hints(setting, config.warnings));
}

void read_checker(Config& config, const Setting& setting) {
  read_endpoint(setting, config.checker);
}

using enum Place;
using C = Config&;
using S = const Setting&;

constexpr auto kKeys = std::to_array<Key>({
    {"task", kTop, [](C c, S s) { c.task = static_cast<Task>(s.choice(kTasks)); }},
    {"level", kTop, [](C c, S s) { c.level = static_cast<Level>(s.choice(kLevels)); }},
    {"dump_path", kTop, read_dump_path},
    {"step", kTop, [](C c, S s) { c.steps = s.indices(); }},
    {"rank", kTop, [](C c, S s) { c.ranks = s.indices(); }},
    {"risk_level", kTop,
     [](C c, S s) { c.risk_level = static_cast<RiskLevel>(s.choice(kRiskLevels)); }},
    {"dump_enable", kTop, [](C c, S s) { c.dump_enable = s.flag(); }},
    {"async_dump", kTop, [](C c, S s) { c.async_dump = s.flag(); }},
    {"extra_info", kTop, [](C c, S s) { c.extra_info = s.flag(); }},
    {"enable_dataloader", kTop, [](C c, S s) { c.enable_dataloader = s.flag(); }},
    {"reread", kTop, [](C c, S s) { c.reread = s.flag(); }},
    {"disk_budget", kTop, [](C c, S s) { c.disk_budget = s.bytes(); }},
    {"parallel", kTop, read_parallel},
    // Statistics are always computed in high precision, and every namespace is always recorded.
    {"precision", kEither,
     [](C /*c*/, S s) {
       s.choice(Words<2>{"low", "high"});
     }},
    {"custom_op_namespaces", kTop, [](C /*c*/, S s) { s.strings(); }},
    {"acl_config", kTop, unsupported},
    {"$schema", kTop, [](C /*c*/, S s) { s.text(); }},  // For editors.

    {"scope", kSection, read_scope},
    {"list", kSection, [](C c, S s) { c.list = s.strings(); }},
    {"tensor_list", kSection, [](C c, S s) { c.tensor_list = s.strings(); }},
    {"data_mode", kSection, [](C c, S s) { c.data_mode = s.data_mode(); }},
    {"summary_mode", kSection,
     [](C c, S s) { c.summary_mode = static_cast<SummaryMode>(s.choice(kSummaryModes)); }},
    {"slice", kSection, [](C c, S s) { c.slices = s.slices(); }},
    {"request_id", kSection, [](C c, S s) { c.request_id = s.text(); }},
    {"overflow_nums", kSection, [](C c, S s) { c.overflow_nums = s.limit(); }},
    {"bench_path", kSection, [](C c, S s) { c.bench_path = s.text(); }},
    {"diff_nums", kSection, [](C c, S s) { c.diff_nums = s.limit(); }},
    {"file_format", kSection, unsupported},
    {"backward_input", kSection, unsupported},
    {"online_run_ut", kSection, [](C c, S s) { c.is_online = s.flag(); }},
    {"online_run_ut_recompute", kSection, [](C c, S s) { c.sends_gradients = !s.flag(); }},
    {"nfs_path", kSection, read_checker},
    {"host", kSection, read_checker},
    {"port", kSection, read_checker},
    {"tls_path", kSection, read_checker},
    {"pert_mode", kSection,
     [](C c,
        S s) { c.free_benchmark.perturbation = static_cast<Perturbation>(s.choice(kPerturbations)); }},
    {"handler_type", kSection,
     [](C c, S s) { c.free_benchmark.fixes = s.choice(Words<2>{"check", "fix"}) == 1; }},
    {"fuzz_stage", kSection,
     [](C c,
        S s) { c.free_benchmark.checks_backward = s.choice(Words<2>{"forward", "backward"}) == 1; }},
    {"fuzz_device", kSection, [](C /*c*/, S s) { s.choice(Words<3>{"cpu", "npu", "cuda"}); }},
    {"fuzz_level", kSection, [](C /*c*/, S s) { s.choice(Words<1>{"L1"}); }},
    {"if_preheat", kSection, [](C c, S s) { c.free_benchmark.preheats = s.flag(); }},
    {"preheat_step", kSection,
     [](C c, S s) { c.free_benchmark.preheat_steps = s.whole(1, INT64_MAX); }},
    {"max_sample", kSection,
     [](C c, S s) { c.free_benchmark.most_samples = s.whole(1, INT64_MAX); }},
    {"is_online", kSection, unsupported},
    {"rank_list", kSection, unsupported},
    {"check_mode", kSection, unsupported},
    {"device", kSection, unsupported},
});

std::string advice_on(std::string_view name, Place place, Task task) {
  std::vector<std::string_view> names(kSections.begin(), kSections.end());
  for (const Key& key : kKeys) names.push_back(key.name);
  const auto* nearest = std::ranges::find(kKeys, nearest_word(name, names), &Key::name);
  const bool is_known = nearest != kKeys.end() && nearest->name == name;
  std::string advice = is_known ? "" : "there is no such setting" + did_you_mean(name, names);
  if (nearest != kKeys.end() && nearest->place != kEither && nearest->place != place) {
    advice += is_known ? "it belongs " : " That belongs ";
    advice += place == kTop ? fmt::format("inside \"{}\"", task_name(task)) : "at the top level";
  }
  return advice;
}

void read_members(Config& config, const Settings& settings, Place place, const Json& overrides) {
  for (const auto& [name, value] : settings.values.members()) {
    if (value.is_null() || !overrides[name].is_null()) continue;
    const auto* key = std::ranges::find(kKeys, name, &Key::name);
    if (key != kKeys.end() && (place == kEither || key->place == kEither || key->place == place)) {
      key->read(config, {settings.origin, name, value});
    } else if (place != kTop || std::ranges::count(kSections, name) == 0) {
      config.warnings.push_back(fmt::format(R"({}: "{}" is ignored: {})", settings.origin, name,
                                            advice_on(name, place, config.task)));
    }
  }
}

void read_file(Config& config, const Settings& file, const Json& overrides) {
  read_members(config, file, kTop, overrides);
  const Setting section{file.origin, task_name(config.task), file.values[task_name(config.task)]};
  if (!section.value.is_null() && section.value.object() == nullptr) {
    section.refuse("an object that holds the task's options");
  }
  read_members(config, {section.value, file.origin}, kSection, overrides);
  if (file.values["dump_path"].is_null() && overrides["dump_path"].is_null()) {
    config.warnings.push_back(file.origin + ": \"dump_path\" is missing");
    fail("{}", fmt::join(config.warnings.rbegin(), config.warnings.rend(), "\n"));
  }
}

void reconcile_live_check(Config& config, std::string_view origin) {
  const auto ignore = [&](std::string_view key, std::string_view need) {
    config.warnings.push_back(
        fmt::format(R"({}: "{}" is ignored: it needs {})", origin, key, need));
  };
  if (config.overflow_nums != 1 && !config.checks_overflow()) {
    ignore("overflow_nums", R"(the task "overflow_check" or "nan_check")");
  }
  if (!config.bench_path.empty() && (config.checks_overflow() || config.task == Task::kStructure)) {
    ignore("bench_path", R"(the task "tensor" or "statistics")");
    config.bench_path.clear();
  }
  if (config.diff_nums != 1 && config.bench_path.empty()) ignore("diff_nums", R"("bench_path")");
  if (!config.has_live_check()) return;

  const std::string_view check = config.checks_overflow() ? task_name(config.task) : "bench_path";
  if (config.level == Level::kL2 || config.level == Level::kDebug) {
    fail(R"({}: "{}" needs the level "L0", "L1" or "mix")", origin, check);
  }
  if (!config.data_mode.input || !config.data_mode.output) {
    fail(R"({}: "{}" needs both inputs and outputs in "data_mode")", origin, check);
  }
  if (config.bench_path.empty()) return;
  config.task = Task::kStatistics;  // Only the calls that are caught get their tensors saved.
  config.bench_path = std::filesystem::absolute(config.bench_path).lexically_normal();
  std::error_code missing;
  if (std::filesystem::equivalent(config.bench_path, config.dump_path, missing)) {
    fail(R"({}: "bench_path" and "dump_path" are both {}; this run would displace the golden one)",
         origin, config.dump_path.string());
  }
}

void require_calls(const Config& config, std::string_view origin, std::string_view check) {
  if (config.level == Level::kL1 || config.level == Level::kMix) return;
  fail(R"({}: "{}" needs the level "L1" or "mix")", origin, check);
}

void reconcile_free_benchmark(const Config& config, std::string_view origin) {
  require_calls(config, origin, "free_benchmark");
  const FreeBenchmarkOptions& options = config.free_benchmark;
  const bool is_better = options.perturbation == Perturbation::kImprovePrecision ||
                         options.perturbation == Perturbation::kToCpu;
  if (options.fixes && (!is_better || options.checks_backward || options.preheats)) {
    fail(
        R"({}: "fix" needs the "pert_mode" "improve_precision" or "to_cpu", the "fuzz_stage" "forward", and no "if_preheat")",
        origin);
  }
}

void reconcile_online_check(Config& config, std::string_view origin) {
  require_calls(config, origin, "online_run_ut");
  if (config.task != Task::kTensor) fail(R"({}: "online_run_ut" needs the task "tensor")", origin);
  if (!config.checker.is_set())
    fail(R"({}: "online_run_ut" needs a "port" or an "nfs_path")", origin);
  config.summary_mode = SummaryMode::kCrc;  // A stream's tensors go by their CRC.
  config.data_mode.backward = config.data_mode.backward && config.sends_gradients;
}

void reconcile(Config& config, std::string_view origin) {
  if (config.task == Task::kStructure && config.level != Level::kL0) config.level = Level::kMix;
  if (config.task == Task::kStructure && !config.extra_info) {
    fail(R"({}: the task "structure" writes nothing if "extra_info" is false)", origin);
  }
  if (config.level == Level::kL2 && config.list.empty()) {
    fail(R"({}: level "L2" needs a "list" of calls, as in ["Functional.linear.0.forward"])",
         origin);
  }
  // The job may change its working directory.
  config.dump_path = std::filesystem::absolute(config.dump_path).lexically_normal();
  reconcile_live_check(config, origin);
  if (config.task == Task::kFreeBenchmark) reconcile_free_benchmark(config, origin);
  if (config.is_online) {
    reconcile_online_check(config, origin);
  } else if (config.checker.is_set()) {
    config.warnings.push_back(
        fmt::format(R"({}: "port" and "nfs_path" are ignored: they need "online_run_ut")", origin));
  }
}

}  // namespace

bool IndexSet::contains(int64_t index) const {
  return ranges.empty() || std::ranges::any_of(ranges, [&](const auto& range) {
           return range.first <= index && index <= range.second;
         });
}

int64_t IndexSet::count_below(int64_t limit) const {
  int64_t count = 0;
  for (int64_t index = 0; index < limit; ++index) count += contains(index) ? 1 : 0;
  return count;
}

std::string IndexSet::text() const {
  std::vector<std::string> parts;
  parts.reserve(ranges.size());
  for (const auto& [first, last] : ranges) {
    parts.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string_view task_name(Task task) { return kTasks[static_cast<size_t>(task)]; }
std::string_view level_name(Level level) { return kLevels[static_cast<size_t>(level)]; }

Settings read_settings(const Path& file) {
  return {parse_json(strict_json_text(read_typed_text(file)), file.string()), file.string()};
}

Config make_config(const std::optional<Settings>& file, const Settings& arguments) {
  Config config;
  read_members(config, arguments, kEither, {});
  if (file) read_file(config, *file, arguments.values);
  reconcile(config, file ? file->origin : arguments.origin);
  return config;
}

}  // namespace tensorprobe
