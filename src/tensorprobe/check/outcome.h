#pragma once

// What came of checking a call. Workers send it as JSON.

#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/json.h"

namespace tensorprobe {

// docs/check-ops.md says what each means. The failures come first.
enum class CheckResult : uint8_t {
  kCrash,
  kShape,
  kNanOrInf,
  kOverflow,
  kInaccurate,
  kPassed,
  kUnreadable,  // A file, or a name that no operator has.
  kUnchecked,
  kLeftOut,  // There is nothing to check, or the user said so.
};
std::string_view result_name(CheckResult result);
std::optional<CheckResult> parse_result(std::string_view name);
// pass, error or SKIP.
std::string_view status_word(CheckResult result);
inline bool is_failure(CheckResult result) { return result < CheckResult::kPassed; }

struct OutputOutcome {
  int64_t index = 0;
  CheckResult result = CheckResult::kPassed;
  std::string message;
  std::string dtype;
  std::string shape;
  double error = 0;    // Relative, in the L2 norm.
  double allowed = 0;  // The same, of what rounding explains.
  Json metrics;        // By the keys of metrics.h.
};
Json to_json(const OutputOutcome& output);

// Of the forward or of the backward pass.
struct SideOutcome {
  CheckResult result = CheckResult::kPassed;
  std::string message;
  std::string evidence;  // recorded, replayed or rebuilt.
  std::vector<OutputOutcome> outputs;

  // The output that has the side's result, if any has.
  const OutputOutcome* worst() const;
};

struct CallOutcome {
  std::optional<SideOutcome> forward;
  std::optional<SideOutcome> backward;
};

// A side that lists outputs takes the result of the worst.
CallOutcome parse_outcome(const Json& reply);

}  // namespace tensorprobe
