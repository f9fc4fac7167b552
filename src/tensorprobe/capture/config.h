#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/capture/free_benchmark_options.h"
#include "tensorprobe/stream/endpoint.h"

namespace tensorprobe {

// Steps or ranks, as inclusive ranges. None means all.
struct IndexSet {
  std::vector<std::pair<int64_t, int64_t>> ranges;

  bool contains(int64_t index) const;
  // How many of 0 to limit - 1 it contains.
  int64_t count_below(int64_t limit) const;
  std::string text() const;
};

// Cuts each tensor that has axis `dim`, and extent `size` there if that is given, to [begin:end].
struct Slice {
  int64_t dim = 0;
  std::optional<int64_t> begin;
  std::optional<int64_t> end;
  std::optional<int64_t> size;
};

enum class Task : uint8_t {
  kStatistics,
  kTensor,
  kStructure,
  kOverflowCheck,
  kNanCheck,
  kFreeBenchmark
};
enum class Level : uint8_t { kL0, kL1, kL2, kMix, kDebug };
enum class SummaryMode : uint8_t { kStatistics, kCrc, kXor };
enum class RiskLevel : uint8_t { kAll, kFocus, kCore };

std::string_view task_name(Task task);
std::string_view level_name(Level level);

struct DataMode {
  bool forward = true;
  bool backward = true;
  bool input = true;
  bool output = true;
};

struct ShardHints;

inline constexpr int64_t kNoLimit = INT64_MAX;

// docs/config.md says what each setting means.
struct Config {
  Task task = Task::kStatistics;
  Level level = Level::kL1;
  Path dump_path = "./dump_path";
  IndexSet steps;
  IndexSet ranks;
  RiskLevel risk_level = RiskLevel::kAll;
  std::optional<bool> dump_enable;
  bool async_dump = false;
  bool extra_info = true;
  bool enable_dataloader = false;
  bool reread = false;
  std::optional<uint64_t> disk_budget;
  std::shared_ptr<const ShardHints> parallel;

  std::vector<std::string> scope;
  std::vector<std::string> list;
  std::vector<std::string> tensor_list;
  DataMode data_mode;
  SummaryMode summary_mode = SummaryMode::kStatistics;
  std::vector<Slice> slices;
  std::string request_id;

  int64_t overflow_nums = 1;
  Path bench_path;
  int64_t diff_nums = 1;
  FreeBenchmarkOptions free_benchmark;

  bool is_online = false;
  bool sends_gradients = true;
  Endpoint checker;

  // About settings that were understood but have no effect, or not understood at all.
  std::vector<std::string> warnings;

  bool checks_overflow() const { return task == Task::kOverflowCheck || task == Task::kNanCheck; }
  bool has_live_check() const { return checks_overflow() || !bench_path.empty(); }
  // The search for a NaN knows a tensor by its sketch, which a placement would change.
  bool carries_shards() const { return !checks_overflow() && task != Task::kStructure; }
  bool records_calls() const { return level != Level::kL0 && level != Level::kDebug; }
  bool records_modules() const { return level == Level::kL0 || level == Level::kMix; }
};

// Settings, and the name that messages give to their source.
struct Settings {
  Json values;
  std::string origin;
};

// Reads msprobe's config.json as people type it.
Settings read_settings(const Path& file);

// The members of `arguments` override the file's. They may be options of the task too. Throws on a
// value that cannot be used.
Config make_config(const std::optional<Settings>& file, const Settings& arguments);

}  // namespace tensorprobe
