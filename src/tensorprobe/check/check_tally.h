#pragma once

// Sums up checked calls. Those of one operator that fail in the same way are one finding.

#include <map>

#include "tensorprobe/check/checked_call.h"

namespace tensorprobe {

enum class CheckVerdict : uint8_t { kAccurate, kInaccurate, kInconclusive };
std::string_view verdict_name(CheckVerdict verdict);

struct OperatorFinding {
  CheckedCall first;
  int64_t failures = 0;
  std::vector<std::string> records;  // The first few.
};

struct CheckTally {
  std::vector<OperatorFinding> findings;  // In the order of the run.
  std::map<CheckResult, int64_t> results;
  std::map<std::string, int64_t> evidence;  // Of the calls that were judged.
  std::map<std::string, int64_t> judged_by_operator;
  std::map<std::string, std::pair<int64_t, std::string>>
      unchecked;  // By operator: count and reason.
  int64_t backward_passes = 0;
  std::vector<std::string> problems;
  std::vector<std::string> notes;

  void add(const CheckedCall& call);
  int64_t count(CheckResult result) const;
  int64_t judged() const;
  CheckVerdict verdict() const;
};

}  // namespace tensorprobe
