#include "tensorprobe/cli/run_command.h"

#include <fmt/core.h>

#include <cstdlib>
#include <set>

#include "tensorprobe/base/child_process.h"
#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/capture/config.h"
#include "tensorprobe/capture/dumper/dumper_settings.h"
#include "tensorprobe/capture/step_output.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe {
namespace {

// Python imports the first sitecustomize on its path, and ours reads TENSORPROBE_RUN.
Environment environment_for(const RunRequest& request, const Framework& framework) {
  const char* path = std::getenv("PYTHONPATH");
  const Json::Object job{
      {"config_path", request.config_file ? Json(request.config_file->string()) : Json()},
      {"settings", request.settings},
      {"seed", request.seed ? Json(*request.seed) : Json()},
      {"rm_dropout", request.removes_dropout},
      {"deterministic", request.is_deterministic}};
  Environment environment{
      {"TENSORPROBE_RUN", compact_json(job)},
      {"PYTHONPATH", framework.startup_folder.string() +
                         (path != nullptr && *path != 0 ? ":" + std::string(path) : "")}};
  if (request.seed) environment.emplace_back("PYTHONHASHSEED", std::to_string(*request.seed));
  return environment;
}

// Each process folder, and when it was last written.
std::set<std::pair<Path, std::filesystem::file_time_type>> recordings_in(const Path& root) {
  std::set<std::pair<Path, std::filesystem::file_time_type>> found;
  for (const NumberedFolder& step : numbered_folders(root, "step")) {
    for (const std::string_view prefix : {"rank", "proc"}) {
      for (const NumberedFolder& process : numbered_folders(step.path, prefix)) {
        std::error_code gone;
        found.emplace(process.path, std::filesystem::last_write_time(process.path, gone));
      }
    }
  }
  const std::optional<Layout> kernels = graph_dump::find_kernel_layout(root);
  for (const Location& place : kernels ? kernels->locations : std::vector<Location>()) {
    std::error_code gone;
    found.emplace(root / fmt::format("step{}/rank{}", place.step, place.rank),
                  std::filesystem::last_write_time(place.kernel_folders.front(), gone));
  }
  return found;
}

// The framework is not known yet, and in MindSpore level L2 has other settings.
Config checked_config(const std::optional<Settings>& file, const Settings& arguments) {
  try {
    return make_config(file, arguments);
  } catch (const Error&) {
    if (!asks_for_kernels(file, arguments)) throw;
    return make_dumper_settings(file, arguments).config;
  }
}

}  // namespace

int run_recorded(RunRequest request, const Framework& framework) {
  if (request.command.empty())
    fail("run: say what to run, as in: tensorprobe run -o DIR -- python train.py");
  std::optional<Settings> file;
  if (request.config_file) {
    file = read_settings(*request.config_file);
    request.config_file = std::filesystem::absolute(*request.config_file);
  }
  const auto is_set = [&](std::string_view key) {
    return !Json(request.settings)[key].is_null() || (file && !file->values[key].is_null());
  };
  if (!is_set("dump_path")) fail("run: say where to record, with -o DIR");
  if (!file && !is_set("level")) request.settings.emplace_back("level", "mix");
  const Config config = checked_config(file, {request.settings, "run"});
  // The job's processes may start in other folders.
  const auto pin = [&](const std::string& key, const Path& path) {
    std::erase_if(request.settings, [&](const auto& member) { return member.first == key; });
    request.settings.emplace_back(key, path.string());
  };
  pin("dump_path", config.dump_path);
  if (!config.bench_path.empty()) pin("bench_path", config.bench_path);
  make_folders(config.dump_path);

  const auto before = recordings_in(config.dump_path);
  const int status = run_child(request.command, environment_for(request, framework));
  std::set<Path> steps;
  std::set<Path> ranks;
  if (path_exists(config.dump_path)) {
    for (const auto& recording : recordings_in(config.dump_path)) {
      if (before.contains(recording)) continue;
      steps.insert(recording.first.parent_path());
      ranks.insert(recording.first.filename());
    }
  }
  if (!steps.empty()) {
    warn(fmt::format("recorded {} of {} in {}", counted(steps.size(), "step"),
                     counted(ranks.size(), "rank"), config.dump_path.string()));
    return status;
  }
  // The other nodes of a job may hold the selected ranks, and a switch may never have been thrown.
  const bool may_be_meant = config.dump_enable.has_value() || !config.ranks.ranges.empty();
  warn(
      "nothing was recorded here: no Python process called a Module or a Cell in a selected step "
      "and rank, and no program used a native Recorder. Python's options -E, -I and -S keep "
      "tensorprobe out.");
  return status == 0 && !may_be_meant ? kCouldNotJudge : status;
}

}  // namespace tensorprobe
