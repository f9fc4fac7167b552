#include "tensorprobe/monitor/anomaly_file.h"

#include <fmt/core.h>

#include <set>

#include "tensorprobe/monitor/rank_folder.h"

namespace tensorprobe::monitor {
namespace {

constexpr std::string_view kEnd = "\n}\n";

Path free_path(const Path& root, int64_t rank) {
  const Path part = Path(kAnomalyFolder) / fmt::format("rank{}", rank) / kAnomalyFile;
  set_aside(root, part);
  make_folders((root / part).parent_path());
  return root / part;
}

}  // namespace

AnomalyFile::AnomalyFile(const Path& root, int64_t rank) : file_(free_path(root, rank)) {
  file_.write(fmt::format("{{{}", kEnd));
  file_.commit();
}

// Only the end of the file is written anew, so a step's cost does not grow with the file.
void AnomalyFile::add(std::span<const Anomaly> anomalies) {
  if (anomalies.empty()) return;
  std::string text;
  std::set<std::string> keys;
  for (const Anomaly& anomaly : anomalies) {
    const std::string tag = tag_of(anomaly.series, anomaly.micro_step, anomaly.rank);
    std::string key = fmt::format("{}_step_{}_call_{}", tag, anomaly.step, anomaly.position);
    // A rule with patience, or one that needs other ranks, may name the same point again later.
    const bool is_late = anomaly.rule == Rule::kVanishing || anomaly.rule == Rule::kStalled ||
                         anomaly.rule == Rule::kDrift;
    if (is_late || !keys.insert(key).second) key += fmt::format("_{}", kind_of(anomaly.rule));
    text += std::exchange(is_empty_, false) ? "\n " : ",\n ";
    append_json_string(text, key);
    text += ": ";
    append_json(text, Json::Object{{"rank", anomaly.rank},
                                   {"step", anomaly.step},
                                   {"micro_step", std::max(anomaly.micro_step, 0)},
                                   {"pp_stage", anomaly.pipeline_stage},
                                   {"vpp_stage", anomaly.series.chunk},
                                   {"call_id", anomaly.position},
                                   {"tag_name", tag},
                                   {"message", anomaly.message},
                                   {"group_mates", Json::Array{anomaly.rank}}});
  }
  text += kEnd;
  const uint64_t end = file_.size() - kEnd.size();
  file_.write(std::string_view(text).substr(kEnd.size()));
  file_.flush();
  file_.overwrite(end, std::string_view(text).substr(0, kEnd.size()));
}

}  // namespace tensorprobe::monitor
