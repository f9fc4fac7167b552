#pragma once

// Reads one run or two, once, and judges them.

#include <functional>

#include "tensorprobe/trend/charts.h"
#include "tensorprobe/trend/naming.h"

namespace tensorprobe::trend {

struct Request {
  std::vector<Path> paths;  // Of a run, or of a target and a golden run. Ranks can stand for one.
  Path output = "output";
  std::optional<Rules> rules;
  Naming naming;
  std::optional<double> tolerance;
  int64_t first_step = 0;
  int64_t last_step = INT64_MAX;
  std::function<bool(const std::string& name)> is_wanted;  // Empty for all series.
  size_t most_cells = 0;
};

enum class Verdict : uint8_t { kClean, kAnomalous, kWithinNoise, kDiverged, kInconclusive };
std::string_view verdict_name(Verdict verdict);

struct TrendFinding {
  std::string_view kind;  // A rule's, "parting" or "signs".
  Episode episode;
  std::optional<size_t> run;  // None for one that is about both.
};

struct RunFacts {
  std::string name;
  std::vector<int64_t> ranks;
  int64_t steps = 0;
  int64_t first_step = 0;
  int64_t last_step = 0;
  std::vector<std::string> intervals;
};

struct Trend {
  Catalog catalog;
  std::vector<RunFacts> runs;
  Verdict verdict = Verdict::kInconclusive;
  std::vector<TrendFinding> findings;  // Where two runs part, then the anomalies in order.
  int64_t series = 0;
  // In points. With one run, those that were judged.
  int64_t compared = 0;
  int64_t target_only = 0;
  int64_t golden_only = 0;
  Problems problems;
  std::vector<std::string> notes;
  std::vector<Path> similarities;  // The tables that were written.
  std::optional<Charts> charts;
};

// Throws if a path holds no series. `progress` is given the share that is done.
std::unique_ptr<Trend> find_trend(const Request& request,
                                  const std::function<void(double)>& progress);

}  // namespace tensorprobe::trend
