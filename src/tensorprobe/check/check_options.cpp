#include "tensorprobe/check/check_options.h"

#include <algorithm>
#include <array>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/capture/setting.h"

namespace tensorprobe {
namespace {

constexpr auto kKeys =
    std::to_array<std::string_view>({"white_list", "black_list", "error_data_path", "is_online",
                                     "rank_list", "host", "port", "tls_path", "nfs_path"});

void read_key(const Setting& setting, CheckOptions& options, Endpoint& endpoint) {
  const std::string_view key = setting.key;
  const auto append = [&](std::vector<std::string>& names) {
    for (const std::string& name : setting.strings()) names.push_back(name);
  };
  if (key == "white_list") {
    append(options.only);
  } else if (key == "black_list") {
    append(options.skipped);
  } else if (key == "error_data_path") {
    if (options.failure_folder.empty()) options.failure_folder = setting.text();
  } else if (key == "is_online") {
    options.is_online = setting.flag() || options.is_online;
  } else if (key == "rank_list") {
    if (options.ranks.ranges.empty()) options.ranks = setting.indices();
  } else if (!read_endpoint(setting, endpoint)) {
    options.warnings.push_back(fmt::format(R"({}: "{}" is ignored: there is no such setting{})",
                                           setting.origin, key, did_you_mean(key, kKeys)));
  }
}

}  // namespace

void read_check_config(const Path& file, CheckOptions& options) {
  const Settings settings = read_settings(file);
  const Json& top = settings.values;
  const bool is_old =
      top["acc_check"].is_null() || (top["task"].text() == "run_ut" && !top["run_ut"].is_null());
  const std::string_view name = is_old ? "run_ut" : "acc_check";
  if (top[name].object() == nullptr) {
    fail(R"({}: it needs an object "acc_check" or "run_ut" that holds the options)",
         settings.origin);
  }
  Endpoint endpoint;
  for (const auto& [key, value] : top[name].members()) {
    if (!value.is_null()) read_key({settings.origin, key, value}, options, endpoint);
  }
  if (options.endpoint.tls_folder.empty()) options.endpoint.tls_folder = endpoint.tls_folder;
  endpoint.tls_folder = options.endpoint.tls_folder;
  if (options.is_online && !options.endpoint.is_set()) options.endpoint = endpoint;
}

std::vector<Json> greetings_for(const CheckOptions& options) {
  const size_t devices = std::max<size_t>(options.devices.size(), 1);
  const size_t count = options.processes > 0 ? static_cast<size_t>(options.processes) : devices;
  Json::Array names(options.only.begin(), options.only.end());
  names.insert(names.end(), options.skipped.begin(), options.skipped.end());
  const int cores = options.cores > 0 ? options.cores : available_cores();
  std::vector<Json> greetings;
  greetings.reserve(count);
  for (size_t at = 0; at < count; ++at) {
    greetings.emplace_back(Json::Object{
        {"device", options.devices.empty() ? Json() : Json(options.devices[at % devices])},
        {"threads", std::max<size_t>(static_cast<size_t>(cores) / count, 1)},
        {"local_rank", options.local_rank ? Json(*options.local_rank) : Json()},
        {"imports", Json::Array(options.imports.begin(), options.imports.end())},
        {"compiles", options.compiles},
        {"framework", framework_name(options.framework)},
        {"replays", options.request.replays || options.request.rebuilds || !options.has_results},
        {"names", names}});
  }
  return greetings;
}

}  // namespace tensorprobe
