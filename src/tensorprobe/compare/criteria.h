#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/compare/merge/parallel_sizes.h"

namespace tensorprobe {

// What a pattern is matched against.
struct Names {
  std::string_view record;
  std::string_view op;
  std::string_view module;

  static Names of(const Node& node) {
    return {node.record->name, node.record->op, node.record->module};
  }
};

// What the user says about which differences count. docs/compare.md describes the patterns.
struct Criteria {
  struct OwnError {
    std::string pattern;
    double error;  // Relative.
  };

  bool is_exact = false;
  std::vector<std::string> ignored;
  std::vector<OwnError> tolerances;  // The last that matches counts.
  Mappings mappings;
  Path stack_file;  // The target's, if it is not beside its dump.
  Path noise_run;   // Empty for none.

  std::vector<int64_t> steps;  // Those to compare. None means all.
  std::vector<int64_t> ranks;
  std::array<ParallelSizes, 2> layouts;  // The target's, and the golden run's.

  bool ignores(const Names& names) const;

  // The error that this record may add to that of its inputs, in place of its rounding.
  std::optional<double> tolerance(const Node& node) const;
};

// "0.01", "1%" or "PATTERN=0.01". Throws for anything else.
Criteria::OwnError parse_tolerance(const std::string& text);

bool matches(const std::string& pattern, const Names& names);

}  // namespace tensorprobe
