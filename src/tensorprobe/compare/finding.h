#pragma once

#include <string>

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
  kPrecision,
  kCollective,
  kMissingGradient,
  kOptimizer,
};
std::string_view kind_name(FindingKind kind);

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
};

}  // namespace tensorprobe
