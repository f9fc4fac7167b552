#include "tensorprobe/native/launch.h"

#include <array>
#include <cstdlib>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/native_names.h"

namespace tensorprobe::by_hand {
namespace {

constexpr const char* kOrigin = "Recorder";

std::optional<int64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : parse_index(text);
}

// The innermost launcher comes first.
std::pair<int64_t, std::optional<int64_t>> place_in_job() {
  constexpr std::array<std::pair<const char*, const char*>, 4> kLaunchers{
      {{"RANK", "WORLD_SIZE"},
       {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
       {"PMI_RANK", "PMI_SIZE"},
       {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}};
  for (const auto& [rank, size] : kLaunchers) {
    if (const std::optional<int64_t> own = number_in(rank)) return {*own, number_in(size)};
  }
  return {0, 1};
}

Run run_of(const Request& request) {
  Run run{std::string(kNativeFramework), request.language};
  if (request.rank) {
    run.rank = *request.rank;
  } else {
    std::tie(run.rank, run.world_size) = place_in_job();
  }
  if (request.world_size) run.world_size = request.world_size;
  if (run.rank < 0 || run.rank >= run.world_size.value_or(INT64_MAX)) {
    fail("{}: there is no rank {}{}", kOrigin, run.rank,
         run.world_size ? fmt::format(" in a world of size {}", *run.world_size) : "");
  }
  run.settings = Json::Object{};
  return run;
}

}  // namespace

std::optional<Launch> plan_launch(const Request& request) {
  std::string file = request.config_path;
  Json::Object settings;
  if (const char* job_text = std::getenv("TENSORPROBE_RUN")) {
    const Json job = parse_json(job_text, "TENSORPROBE_RUN");
    file = job["config_path"].text();
    settings = job["settings"].members();
  } else if (request.dump_path.empty() && file.empty()) {
    return std::nullopt;
  } else {
    if (!request.dump_path.empty()) settings.emplace_back("dump_path", request.dump_path);
    if (!request.task.empty()) settings.emplace_back("task", request.task);
  }
  // The program itself chooses what to show, so one config.json serves it and PyTorch at any level.
  std::erase_if(settings, [](const auto& setting) {
    return setting.first == "level" || setting.first == "risk_level";
  });
  settings.emplace_back("level", "mix");
  settings.emplace_back("risk_level", "ALL");

  ConfigSource source(file.empty() ? std::nullopt : std::optional<Path>(file), {settings, kOrigin});
  if (const Config& config = source.config();
      config.is_online || config.task == Task::kFreeBenchmark) {
    fail(R"({}: "{}" runs calls again, and so needs PyTorch or MindSpore)",
         file.empty() ? kOrigin : file, config.is_online ? "online_run_ut" : "free_benchmark");
  }
  return Launch{std::move(source), run_of(request)};
}

}  // namespace tensorprobe::by_hand
