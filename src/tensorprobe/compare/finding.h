#pragma once

#include <set>
#include <string>
#include <vector>

#include "tensorprobe/compare/saved_tensor.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe {

// docs/compare.md says what each means.
enum class FindingKind : uint8_t {
  kOperator,
  kArgument,
  kDifferentCalls,
  kWeights,
  kInput,
  kUnrecorded,
  kNanOrInf,
  kShape,
  kRandom,
  kDtype,
  kCollective,
  kMissingGradient,
  kOptimizer,
};
std::string_view kind_name(FindingKind kind);

// The records that differ because of a finding.
struct Consequences {
  int64_t records = 0;
  int64_t last_step = 0;
  std::set<int64_t> ranks;
  std::vector<std::string> modules;  // The first few.
};

// Where the same thing happens again.
struct Repeats {
  int64_t places = 0;
  std::set<int64_t> ranks;           // With the finding's own.
  std::vector<std::string> modules;  // The first few.
};

// Where a record is stored.
struct RecordPlace {
  Path folder;  // Of the step and rank. In a comparison it is the target's.
  size_t index = 0;
  bool is_golden = false;  // The index is among the golden run's records.
};

// A tensor that shows a finding, and that was saved.
struct Exhibit {
  std::string slot;
  SavedTensor target;
  std::optional<SavedTensor> golden;  // Of the same size.
};

struct Finding {
  FindingKind kind;
  std::string name;  // Of the record.
  std::string op;
  std::string module;
  Phase phase;
  int64_t step;
  int64_t rank;
  SourceLine source;
  std::string message;

  // Relative L2 errors.
  double error_in = 0;
  double error_out = 0;
  double allowed = 0;

  double position = 0;  // How far through its step the record is, from 0 to 1.

  std::string golden_name;  // Of the record's counterpart, if it has one.
  RecordPlace place;
  std::vector<Exhibit> exhibits;  // The blamed tensor first.
  Consequences consequences;
  Repeats repeats;
  std::vector<size_t> causes;  // The numbers of those that it stands for: itself and its repeats.
};

}  // namespace tensorprobe
