#include "tensorprobe/trend/earliest_anomalies.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/anomaly_file.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe::trend {
namespace {

using namespace monitor;

// The reverse of tag_of.
Kind kind_in(std::string_view tag) {
  const std::string_view task = tag.substr(tag.rfind('/') + 1);
  if (task == "post_grad") return Kind::kReduced;
  if (task == "pre_grad" || task == "acc_grad") return Kind::kUnreduced;
  return parse_kind(task).value_or(Kind::kCommunication);
}

// msprobe's member is always 0, but its tags have the true micro-step.
int32_t micro_step_in(std::string_view tag) {
  const std::string_view series = tag.substr(0, tag.rfind("/rank"));
  if (series.find(':') == series.rfind(':')) return kWholeStep;
  const std::optional<int64_t> number = parse_index(series.substr(series.rfind(':') + 1));
  return static_cast<int32_t>(std::min<int64_t>(number.value_or(kWholeStep), INT32_MAX));
}

Anomaly place_of(const std::string& key, const Json& entry, const Path& file) {
  if (entry["step"].integer() == nullptr || entry["tag_name"].string() == nullptr)
    fail(R"({}: "{}" lacks a step or a tag_name)", file.string(), key);
  const auto count = [&](std::string_view name) {
    return entry[name].integer() != nullptr ? std::max<int64_t>(*entry[name].integer(), 0) : 0;
  };
  const std::string& tag = entry["tag_name"].text();
  return {{},
          {kind_in(tag), count("vpp_stage")},
          count("step"),
          count("rank"),
          count("pp_stage"),
          micro_step_in(tag),
          count("call_id")};
}

}  // namespace

Json::Object earliest_anomalies(const Path& folder, size_t count, const std::set<int64_t>& steps) {
  const Path root = path_exists(folder / kAnomalyFolder) ? folder / kAnomalyFolder : folder;
  using Entry = std::pair<Anomaly, Json::Object::value_type>;
  std::vector<Entry> entries;
  bool has_files = false;
  for (const NumberedFolder& rank : numbered_folders(root, "rank")) {
    const Path file = rank.path / kAnomalyFile;
    if (!path_exists(file)) continue;
    has_files = true;
    const Json content = read_json(file);
    for (const auto& member : content.members()) {
      Anomaly place = place_of(member.first, member.second, file);
      if (steps.empty() || steps.contains(place.step))
        entries.emplace_back(std::move(place), member);
    }
    std::ranges::stable_sort(entries, precedes, &Entry::first);
    entries.resize(std::min(entries.size(), count));
  }
  if (!has_files) fail("{}: no rank<R>/{} here", root.string(), kAnomalyFile);
  Json::Object earliest;
  for (Entry& entry : entries) earliest.push_back(std::move(entry.second));
  return earliest;
}

}  // namespace tensorprobe::trend
