#include "tensorprobe/check/outcome.h"

#include <algorithm>
#include <array>

namespace tensorprobe {
namespace {

constexpr std::array<std::string_view, 9> kNames{"crash",      "shape",      "nan_or_inf",
                                                 "overflow",   "inaccurate", "passed",
                                                 "unreadable", "unchecked",  "left_out"};

double number_in(const Json& value) {
  return value.number() != nullptr ? to_double(*value.number()) : 0;
}

CheckResult result_in(const Json& value) {
  return parse_result(value["result"].text()).value_or(CheckResult::kUnchecked);
}

std::optional<SideOutcome> parse_side(const Json& stored) {
  if (stored.is_null()) return std::nullopt;
  SideOutcome side{result_in(stored), stored["message"].text(), stored["evidence"].text()};
  for (const Json& output : stored["outputs"].items()) {
    side.outputs.push_back({static_cast<int64_t>(number_in(output["index"])), result_in(output),
                            output["message"].text(), output["dtype"].text(),
                            output["shape"].text(), number_in(output["error"]),
                            number_in(output["allowed"]), output["metrics"]});
  }
  if (side.outputs.empty()) return side;
  const OutputOutcome& worst = *std::ranges::min_element(side.outputs, {}, &OutputOutcome::result);
  side.result = worst.result;
  side.message = worst.message;
  return side;
}

}  // namespace

std::string_view result_name(CheckResult result) { return kNames[static_cast<size_t>(result)]; }

std::optional<CheckResult> parse_result(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<CheckResult>(found - kNames.begin());
}

std::string_view status_word(CheckResult result) {
  return is_failure(result) ? "error" : result == CheckResult::kPassed ? "pass" : "SKIP";
}

Json to_json(const OutputOutcome& output) {
  return Json::Object{{"index", output.index},     {"result", result_name(output.result)},
                      {"message", output.message}, {"dtype", output.dtype},
                      {"shape", output.shape},     {"error", output.error},
                      {"allowed", output.allowed}, {"metrics", output.metrics}};
}

const OutputOutcome* SideOutcome::worst() const {
  const auto found = std::ranges::find(outputs, result, &OutputOutcome::result);
  return found == outputs.end() ? nullptr : &*found;
}

CallOutcome parse_outcome(const Json& reply) {
  return {parse_side(reply["forward"]), parse_side(reply["backward"])};
}

}  // namespace tensorprobe
