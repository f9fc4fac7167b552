#pragma once

// Our config at level L2, as settings for MindSpore's own dumper.

#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// The iteration that no settings select. The dumper is paused by being told that it has come.
inline constexpr int64_t kIdleIteration = INT32_MAX;

inline constexpr std::string_view kDumpedNet = "Net";

struct DumperSettings {
  Config config;
  bool dumps_exceptions = false;
  std::string check_mode = "all";
  std::string file_format = "npy";
  std::string device = "host";
  std::string precision = "high";
  std::vector<std::string> statistics{"max", "min", "avg", "l2norm"};

  std::string_view task() const;
  bool wants_checksums() const;
};

struct DumperHost {
  std::string device;             // "CPU", "GPU" or "Ascend".
  bool has_graph_engine = false;  // Ascend's jit level O2.
};

bool asks_for_kernels(const std::optional<Settings>& file, const Settings& arguments);

// Throws on a value that cannot be used, also by MindSpore, which would fail in mid-run.
DumperSettings make_dumper_settings(const std::optional<Settings>& file, const Settings& arguments);

// Whether the dumper can only write tensors here, so that the task is left to us.
bool needs_reducing(const DumperSettings& settings, const DumperHost& host);

// The file that MINDSPORE_DUMP_CONFIG names.
Json dumper_json(const DumperSettings& settings, const DumperHost& host, const Path& path);

}  // namespace tensorprobe
