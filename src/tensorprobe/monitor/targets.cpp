#include "tensorprobe/monitor/targets.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/spelling.h"

namespace tensorprobe::monitor {
namespace {

enum class Match : uint8_t { kWhole, kStart, kAnywhere };

std::string_view squashed(std::string_view name) {
  for (const std::string_view mark :
       {"layers.", "layer.", "embeddings.", "embedding.", "final", "output", "norm"}) {
    if (const size_t at = name.find(mark); at != std::string_view::npos) return name.substr(at);
  }
  return name;
}

// A target may leave out what wrappers add to a name.
bool means(std::string_view target, const Member& member, Match match) {
  const size_t colon = target.find(':');
  if (const auto chunk = parse_index(target.substr(0, colon));
      chunk && colon != std::string_view::npos) {
    if (*chunk != member.first) return false;
    target.remove_prefix(colon + 1);
  }
  const auto fits = [&](std::string_view name) {
    if (match == Match::kAnywhere) return name.find(target) != std::string_view::npos;
    return match == Match::kStart ? name.starts_with(target) : name == target;
  };
  return fits(member.second) || fits(bare_name(member.second));
}

Chosen choose(const MonitorConfig& config, std::span<const std::string> targets,
              std::span<const Member> members, Match match) {
  std::map<std::pair<int64_t, std::string_view>, int> uses;
  for (const auto& [chunk, name] : members) ++uses[{chunk, squashed(name)}];
  Chosen chosen;
  for (const Member& member : members) {
    const std::string_view brief = squashed(member.second);
    const bool is_brief = config.squashes_names && uses[{member.first, brief}] == 1;
    const auto is_meant = [&](const std::string& target) {
      return means(target, member, match) ||
             (is_brief && means(target, {member.first, std::string(brief)}, match));
    };
    chosen.emplace_back();
    if (targets.empty() || std::ranges::any_of(targets, is_meant))
      chosen.back() = is_brief ? brief : member.second;
  }
  return chosen;
}

Match match_of_modules(const MonitorConfig& config) {
  return config.dialect == Dialect::kSecond ? Match::kAnywhere : Match::kWhole;
}

}  // namespace

Chosen choose_modules(const MonitorConfig& config, std::span<const Member> modules) {
  const std::span<const std::string> targets = config.targets;
  return choose(config, config.all_modules ? targets.first(0) : targets, modules,
                match_of_modules(config));
}

Chosen choose_parameters(const MonitorConfig& config, std::span<const Member> parameters) {
  const std::span<const std::string> targets = config.targets;
  return choose(config, config.dialect == Dialect::kSecond ? targets.first(0) : targets, parameters,
                Match::kStart);
}

Chosen choose_for_feature(const MonitorConfig& config, Kind feature,
                          std::span<const Member> modules) {
  const auto targets = config.features.find(feature);
  if (targets == config.features.end()) return Chosen(modules.size());
  return choose(config, targets->second, modules, Match::kWhole);
}

std::vector<std::string> unmet_targets(const MonitorConfig& config, std::span<const Member> modules,
                                       std::span<const Member> parameters) {
  std::vector<std::string_view> names;
  for (const Member& member : modules) names.emplace_back(member.second);
  const auto is_in = [&](const std::string& target, std::span<const Member> members, Match match) {
    return std::ranges::any_of(choose(config, {&target, 1}, members, match),
                               [](const auto& name) { return name.has_value(); });
  };
  std::vector<std::string> warnings;
  const auto complain = [&](const std::string& target) {
    warnings.push_back(fmt::format(R"(the target "{}" is not in the model{})", target,
                                   did_you_mean(target, names)));
  };
  for (const std::string& target : config.targets) {
    if (!is_in(target, modules, match_of_modules(config)) &&
        !is_in(target, parameters, Match::kStart))
      complain(target);
  }
  for (const auto& feature : config.features) {
    for (const std::string& target : feature.second) {
      if (!is_in(target, modules, Match::kWhole)) complain(target);
    }
  }
  return warnings;
}

}  // namespace tensorprobe::monitor
