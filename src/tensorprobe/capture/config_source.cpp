#include "tensorprobe/capture/config_source.h"

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

Json overlaid(const Json& old, const Json& fresh) {
  if (old.object() == nullptr || fresh.object() == nullptr) return fresh.is_null() ? old : fresh;
  Json::Object merged;
  for (const auto& [key, value] : fresh.members()) {
    merged.emplace_back(key, overlaid(old[key], value));
  }
  for (const auto& member : old.members()) {
    if (fresh[member.first].is_null()) merged.push_back(member);
  }
  return merged;
}

const Json& bench_path_of(const Settings& file, const Settings& arguments) {
  const std::string task = overlaid(file.values["task"], arguments.values["task"]).text();
  return file.values[task.empty() ? task_name(Task::kStatistics) : task]["bench_path"];
}

}  // namespace

ConfigSource::ConfigSource(const std::optional<Path>& file, Settings arguments)
    : arguments_(std::move(arguments)) {
  if (file) {
    path_ = std::filesystem::absolute(*file);
    stamp_ = FileStamp::of(path_);
    file_ = read_settings(*file);
  }
  config_ = make_config(file_, arguments_);
}

void ConfigSource::set_dump_path(const Path& path) {
  arguments_.values = overlaid(arguments_.values, Json::Object{{"dump_path", path.string()}});
  config_.dump_path = std::filesystem::absolute(path).lexically_normal();
}

bool ConfigSource::refresh() {
  if (!config_.dump_enable || !file_) return false;
  const FileStamp stamp = FileStamp::of(path_);
  if (std::exchange(stamp_, stamp) == stamp) return false;
  try {
    Settings fresh{overlaid(file_->values, read_settings(path_).values), file_->origin};
    Config config = make_config(fresh, arguments_);
    // A relative path must not follow the job to another working directory.
    const bool has_moved = arguments_.values["dump_path"].is_null() &&
                           fresh.values["dump_path"] != file_->values["dump_path"];
    if (!has_moved) config.dump_path = config_.dump_path;
    const bool keeps_bench = !config.bench_path.empty() && !config_.bench_path.empty() &&
                             bench_path_of(fresh, arguments_) == bench_path_of(*file_, arguments_);
    if (keeps_bench) config.bench_path = config_.bench_path;
    config_ = std::move(config);
    file_ = std::move(fresh);
  } catch (const std::exception& error) {
    config_.dump_enable = false;
    config_.warnings = {fmt::format("{}; recording is off until that is mended", error.what())};
  }
  return true;
}

}  // namespace tensorprobe
