#pragma once

// What the check of torch.compile has found. docs/compile-check.md says what each word means.

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/json.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

enum class Verdict : uint8_t;

// The worst comes first.
enum class CompileStatus : uint8_t { kFail, kWarn, kPass, kSkip };
std::string_view status_name(CompileStatus status);

// In the order in which they happen to a call.
enum class CompileCheck : uint8_t {
  kInput,
  kOutput,
  kState,
  kOutputGradient,
  kInputGradient,
  kParameterGradient,
  kLoss,
  kNote,
};
std::string_view check_name(CompileCheck check);

// One compiled tensor against eager's, or a note on a module. An unknown figure is NaN.
struct CompileRow {
  CompileStatus status = CompileStatus::kPass;
  std::optional<Shape> shape;
  double max_abs = NAN;
  double mean_abs = NAN;
  double max_rel = NAN;
  double error = NAN;    // Relative, in the L2 norm.
  double allowed = NAN;  // The same, of what rounding explains.
  std::string note;
  std::string module;
  int64_t call = 0;
  CompileCheck check = CompileCheck::kNote;
  std::string tensor;

  bool is_forward() const { return check <= CompileCheck::kState; }
  bool is_backward() const { return !is_forward() && check < CompileCheck::kLoss; }
  // Whether it holds a whole run against another, and so has the errors of earlier modules too.
  bool is_inherited() const;
};
Json to_json(const CompileRow& row);

struct CompileResult {
  // From the members of Python's CompareResult. The rows on single calls must be as they happened.
  explicit CompileResult(const Json& members);

  // The first failure of each module. The first of them is the likeliest cause.
  std::vector<const CompileRow*> findings() const;
  int64_t compared_calls(bool backward) const;
  int64_t count(CompileStatus status) const;
  Verdict verdict() const;

  double loss_eager;
  double loss_compiled;
  int64_t step;
  int64_t rank;
  std::vector<CompileRow> rows;  // In the order of execution.
};

}  // namespace tensorprobe
