#include "tensorprobe/monitor/monitor_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/capture/setting.h"

namespace tensorprobe::monitor {
namespace {

using C = MonitorConfig&;
using S = const Setting&;
using Keys = std::vector<std::pair<std::string_view, std::function<void(S)>>>;

// A key that is not known gets a warning.
void read_object(C config, S object, const Keys& keys) {
  if (object.value.object() == nullptr) object.refuse("an object");
  for (const auto& [name, value] : object.value.members()) {
    const auto key = std::ranges::find(keys, name, &Keys::value_type::first);
    if (key != keys.end()) {
      if (!value.is_null()) key->second({object.origin, name, value});
      continue;
    }
    std::vector<std::string_view> names;
    for (const auto& known : keys) names.push_back(known.first);
    config.warnings.push_back(
        fmt::format(R"({}: "{}" is ignored: there is no such setting{}{})", object.origin, name,
                    object.key.empty() ? "" : fmt::format(R"( in "{}")", object.key),
                    did_you_mean(name, names)));
  }
}

auto flag(bool& value) {
  return [&value](S s) { value = s.flag(); };
}

auto whole(int64_t& value, int64_t least) {
  return [&value, least](S s) { value = s.whole(least, INT64_MAX); };
}

std::optional<double> number_in(const Json& value) {
  const std::string typed = value.string() != nullptr ? value.text() : compact_json(value);
  const std::optional<Number> number = parse_number(trimmed(typed));
  return number ? std::optional(to_double(*number)) : std::nullopt;
}

auto real(double& value) {
  return [&value](S s) {
    value = number_in(s.value).value_or(-1);
    if (!(value >= 0 && std::isfinite(value))) s.refuse("a number from 0 up");
  };
}

std::vector<std::string> names_in(S setting) {
  if (setting.value.string() != nullptr) return {setting.text()};
  if (setting.value.object() == nullptr) return setting.strings();
  std::vector<std::string> names;
  for (const auto& member : setting.value.members()) names.push_back(member.first);
  return names;
}

IndexSet ranks_in(S setting) {
  if (setting.value.array() != nullptr) return setting.indices();
  return Setting{setting.origin, setting.key, Json::Array{setting.value}}.indices();
}

std::vector<Figure> ops_in(C config, S setting) {
  std::vector<Figure> ops;
  const auto known = std::span(kFigureNames).first(kOpCount);
  for (const std::string& name : names_in(setting)) {
    if (std::ranges::count(known, name) > 0) {
      if (std::ranges::count(ops, *parse_figure(name)) == 0) ops.push_back(*parse_figure(name));
    } else if (name != "shape" && name != "dtype") {
      config.warnings.push_back(fmt::format(R"({}: the op "{}" is ignored: there is none such{})",
                                            setting.origin, name, did_you_mean(name, known)));
    }
  }
  return ops.empty() ? std::vector{Figure::kNorm} : ops;
}

void read_format(C config, S setting) {
  constexpr std::array<std::string_view, 4> kFormats{"sqlite", "csv", "tensorboard", "api"};
  std::array<bool, kFormats.size()> named{};
  for (const std::string& name : names_in(setting)) {
    named[Setting{setting.origin, setting.key, name}.choice(kFormats)] = true;
  }
  const auto [database, csv, events, api] = named;
  config.writes_database = database || !api;
  config.writes_csv = csv;
  config.writes_events = events;
}

void read_rule(C config, S setting) {
  const Json& name = setting.value["rule_name"];
  const auto rule =
      static_cast<Rule>(Setting{setting.origin, "rule_name", name}.choice(kRuleNames));
  RuleSettings& settings = config.rules[rule];
  settings.is_on = true;
  const Keys arguments{{"threshold", real(settings.threshold)},
                       {"patience", whole(settings.patience, 1)}};
  read_object(config, setting,
              {{"rule_name", [](S /*s*/) {}},
               {"enabled", flag(settings.is_on)},
               {"args", [&](S s) { read_object(config, s, arguments); }}});
  const Json threshold(settings.threshold);
  const Setting limit{setting.origin, "threshold", threshold};
  if (rule == Rule::kSpike && settings.threshold <= 1) limit.refuse("more than 1 for a Spike");
  if (rule == Rule::kVanishing && settings.threshold >= 1)
    limit.refuse("less than 1 for Vanishing");
}

void read_alert(C config, S setting) {
  const auto read_rules = [&](S s) {
    if (s.value.array() == nullptr) s.refuse(R"(a list such as [{"rule_name": "AnomalyNan"}])");
    for (const Json& rule : s.value.items()) read_rule(config, {s.origin, s.key, rule});
  };
  const auto read_task = [&](S s) {
    constexpr std::array<std::string_view, 2> kTasks{"statistics", "tensor"};
    const bool is_flag = s.value.boolean() != nullptr;
    config.recording_task = is_flag ? (s.flag() ? kTasks[0] : "") : kTasks[s.choice(kTasks)];
  };
  read_object(config, setting,
              {{"rules", read_rules},
               {"dump", flag(config.dumps_anomalies)},
               {"record_next_step", read_task},
               {"record_times", [&](S s) { config.recordings = s.limit(); }}});
}

Keys communication_keys(C config) {
  return {{"enable", flag(config.communication)},
          {"cc_codeline", [&](S s) { config.communication_lines = names_in(s); }},
          {"cc_pre_hook", flag(config.communication_inputs)},
          {"cc_log_only", flag(config.communication_log)}};
}

void read_features(C config, S setting) {
  Keys keys;
  for (const Kind kind :
       {Kind::kWeightRank, Kind::kAttention, Kind::kRouterWeights, Kind::kRouterLogits}) {
    keys.emplace_back(traits(kind).name,
                      [&config, kind](S s) { config.features[kind] = names_in(s); });
  }
  read_object(config, setting, keys);
}

void read_query_order(C config, S setting) {
  config.query_order = setting.text();
  std::erase(config.query_order, ' ');
  std::string letters = config.query_order;
  std::ranges::sort(letters);
  if (letters != ",,,bdhs") setting.refuse(R"(an order of s, b, h and d, such as "b,s,h,d")");
}

// Those that both monitors have.
Keys common_keys(C config) {
  return {{"output_dir", [&](S s) { config.output = s.text(); }},
          {"format", [&](S s) { read_format(config, s); }},
          {"start_step", whole(config.start_step, 0)},
          {"stop_step", whole(config.stop_step, 0)},
          {"step_interval", whole(config.interval, 1)},
          {"collect_times", whole(config.times, 0)},
          {"step_count_per_record", whole(config.steps_per_file, 1)},
          {"alert", [&](S s) { read_alert(config, s); }}};
}

Keys joined(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

MonitorConfig defaults(Dialect dialect, std::string_view format) {
  MonitorConfig config{.dialect = dialect};
  const char* folder = std::getenv("MONITOR_OUTPUT_DIR");
  if (folder != nullptr && *folder != '\0') config.output = folder;
  read_format(config, {"the default", "format", format});
  return config;
}

MonitorConfig finished(MonitorConfig config) {
  // The job may change its working directory.
  config.output = std::filesystem::absolute(config.output.empty() ? "." : config.output);
  config.output = config.output.lexically_normal();
  config.rules.limited = config.ops;
  return config;
}

void read_part(C config, S setting, const std::vector<Kind>& kinds, bool& is_on, Keys keys) {
  is_on = true;
  const auto read_ops = [&](S s) {
    const std::vector<Figure> ops = ops_in(config, s);
    for (const Kind kind : kinds) config.ops_of_kind[kind] = ops;
  };
  read_object(config, setting,
              joined(std::move(keys),
                     {{"enabled", flag(is_on)}, {"ops", read_ops}, {"eps", real(config.eps)}}));
}

void read_parts(C config, S setting) {
  using enum Kind;
  bool wants_moments = true;
  bool wants_parameters = true;
  const auto part = [&](const std::vector<Kind>& kinds, bool& is_on, const Keys& keys) {
    return [&config, &is_on, kinds, keys](S s) { read_part(config, s, kinds, is_on, keys); };
  };
  const auto read_ranks = [&](S s) { config.ranks = ranks_in(s); };
  read_object(config, setting,
              {{"module", part({kActivation, kActivationGradient}, config.activations,
                               {{"targets", [&](S s) { config.targets = names_in(s); }}})},
               {"weight_grad", part({kUnreduced, kReduced}, config.weight_gradients,
                                    {{"monitor_mbs_grad", flag(config.each_micro_step)},
                                     {"micro_batch_number", whole(config.micro_steps, 1)},
                                     {"grad_acc_steps", whole(config.micro_steps, 1)}})},
               {"optimizer", part({kFirstMoment, kSecondMoment}, config.moments,
                                  {{"mv_distribution", flag(wants_moments)}})},
               {"param", part({kParameter, kUpdated}, config.parameters,
                              {{"param_distribution", flag(wants_parameters)}})},
               {"cc", part({kCommunication}, config.communication,
                           joined(communication_keys(config), {{"module_ranks", read_ranks}}))}});
  config.activation_gradients = config.activations;
  config.moments &= wants_moments;
  config.parameters &= wants_parameters;
}

void read_probe(C config, S setting) {
  constexpr std::array<std::string_view, 3> kLevels{"L0", "L1", "L2"};
  const auto read_bounds = [&](S s) {
    std::vector<double>& bounds = config.probe.bounds;
    bounds.clear();
    for (const Json& item : s.value.items()) bounds.push_back(number_in(item).value_or(NAN));
    const auto is_amiss = [](double a, double b) { return !(a < b); };
    if (s.value.array() == nullptr ||
        std::ranges::adjacent_find(bounds, is_amiss) != bounds.end() ||
        !std::ranges::all_of(bounds, [](double bound) { return std::isfinite(bound); })) {
      s.refuse("a list of rising numbers, such as [-1, 0, 1]");
    }
  };
  read_object(
      config, setting,
      {{"grad_level", [&](S s) { config.probe.level = static_cast<int>(s.choice(kLevels)); }},
       {"param_list", [&](S s) { config.targets = names_in(s); }},
       {"bounds", read_bounds}});
}

}  // namespace

bool MonitorConfig::collects_anything() const {
  return activations || activation_gradients || weight_gradients || moments || parameters ||
         direction || adam_updates || communication || stacks || !features.empty();
}

const std::vector<Figure>& MonitorConfig::ops_of(Kind kind) const {
  const auto own = ops_of_kind.find(kind);
  return own != ops_of_kind.end() ? own->second : ops;
}

MonitorConfig first_config(const Settings& file, std::string_view default_format) {
  MonitorConfig config = defaults(Dialect::kFirst, default_format);
  bool only_forward = false;
  bool only_backward = false;
  bool has_features = false;
  const auto read_times = [&](S s) {
    config.resumed_times = s.strings();
    if (!config.resumed_times.empty() && config.resumed_times.size() != 2)
      s.refuse(R"(a first and a last time, as in ["Dec25_13-14-57", "Dec25_13-15-00"])");
  };
  const Keys keys{
      {"targets", [&](S s) { config.targets = names_in(s); }},
      {"xy_distribution", flag(config.activations)},
      {"all_xy", flag(config.all_modules)},
      {"forward_only", flag(only_forward)},
      {"backward_only", flag(only_backward)},
      {"wg_distribution", flag(config.weight_gradients)},
      {"monitor_mbs_grad", flag(config.each_micro_step)},
      {"mv_distribution", flag(config.moments)},
      {"param_distribution", flag(config.parameters)},
      {"mg_direction", flag(config.direction)},
      {"ur_distribution", flag(config.adam_updates)},
      {"cc_distribution", [&](S s) { read_object(config, s, communication_keys(config)); }},
      {"recording_l2_features", flag(has_features)},
      {"l2_targets", [&](S s) { read_features(config, s); }},
      {"sa_order", [&](S s) { read_query_order(config, s); }},
      {"ops", [&](S s) { config.ops = ops_in(config, s); }},
      {"eps", real(config.eps)},
      {"module_ranks", [&](S s) { config.ranks = ranks_in(s); }},
      {"ndigits", [&](S s) { config.digits = static_cast<int>(s.whole(0, 20)); }},
      {"append_output", read_times},
      {"squash_name", flag(config.squashes_names)},
      {"print_struct", flag(config.structure)},
      {"stack_info", flag(config.stacks)},
      {"dynamic_on", flag(config.is_switched_on)}};
  read_object(config, {file.origin, "", file.values}, joined(common_keys(config), keys));
  if (only_forward && only_backward)
    fail(R"({}: "forward_only" and "backward_only" exclude each other)", file.origin);
  config.activation_gradients = config.activations && !only_forward;
  config.activations &= !only_backward;
  if (has_features == config.features.empty()) {
    config.warnings.push_back(fmt::format(
        R"({}: features need both "recording_l2_features" and "l2_targets")", file.origin));
  }
  if (!has_features) config.features.clear();
  if (config.structure) {
    config.activations = config.activation_gradients = config.all_modules = true;
    config.times = 1;
  }
  return finished(std::move(config));
}

MonitorConfig second_config(const Settings& file, std::string_view default_format) {
  using enum Figure;
  MonitorConfig config = defaults(Dialect::kSecond, default_format);
  config.ops = {kMin, kMax, kMean, kNorm, kNans};
  config.digits.reset();
  const Keys keys{
      {"framework",
       [](S s) {
         s.choice(std::array<std::string_view, 5>{"pytorch", "torch", "pt", "mindspore", "ms"});
       }},
      {"rank", [&](S s) { config.ranks = ranks_in(s); }},
      {"async_write", [](S s) { s.flag(); }},
      {"patch_optimizer_step", [&](S s) { config.steps_by_itself = s.flag(); }},
      {"monitors", [&](S s) { read_parts(config, s); }}};
  read_object(config, {file.origin, "", file.values}, joined(common_keys(config), keys));
  return finished(std::move(config));
}

std::optional<MonitorConfig> probe_config(const std::optional<Settings>& file,
                                          const Settings& arguments) {
  const Json& task =
      arguments.values["task"].is_null() && file ? file->values["task"] : arguments.values["task"];
  if (task.text() != "grad_probe") return std::nullopt;
  MonitorConfig config{.dialect = Dialect::kProbe,
                       .output = "dump_path",
                       .weight_gradients = true,
                       .ops = {Figure::kMax, Figure::kMin, Figure::kNorm, Figure::kZeros},
                       .eps = 0,
                       .writes_database = false};
  const Keys keys{{"dump_path", [&](S s) { config.output = s.text(); }},
                  {"step", [&](S s) { config.steps = s.indices(); }},
                  {"rank", [&](S s) { config.ranks = s.indices(); }},
                  {"grad_probe", [&](S s) { read_probe(config, s); }}};
  // The other keys are the debugger's, for its other tasks.
  for (const Settings* settings : {file ? &*file : &arguments, &arguments}) {
    for (const auto& [key, read] : keys) {
      if (!settings->values[key].is_null()) read({settings->origin, key, settings->values[key]});
    }
  }
  return finished(std::move(config));
}

}  // namespace tensorprobe::monitor
