#pragma once

#include "tensorprobe/capture/recorder.h"

namespace tensorprobe::by_hand {

// What the program says when it makes its recorder. Empty text is not said.
struct Request {
  std::string language;
  std::string dump_path;
  std::string config_path;
  std::string task;
  std::optional<int64_t> rank;
  std::optional<int64_t> world_size;
};

struct Launch {
  ConfigSource source;
  Run run;
};

// Joins the request with what `tensorprobe run` and the job's launcher have put in the environment.
// Nothing if none of them says where to record. Throws on a setting that cannot be used.
std::optional<Launch> plan_launch(const Request& request);

}  // namespace tensorprobe::by_hand
