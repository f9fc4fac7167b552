#pragma once

// Which of msprobe's CSV files holds which kind.

#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// In the first dialect, the other kinds have files of their own names.
inline constexpr std::string_view kOtherFile = "other";
constexpr bool is_other(Kind kind) {
  return kind == Kind::kCommunication || kind == Kind::kDirection;
}

// The second dialect has a file for each monitor, and a scope in each row.
struct Scope {
  Kind kind;
  std::string_view monitor;
  std::string_view name;
};
inline constexpr auto kScopes = std::to_array<Scope>({
    {Kind::kActivation, "module", "forward"},
    {Kind::kActivationGradient, "module", "backward"},
    {Kind::kUnreduced, "weight_grad", "unreduced"},
    {Kind::kReduced, "weight_grad", "reduced"},
    {Kind::kFirstMoment, "optimizer", "exp_avg"},
    {Kind::kSecondMoment, "optimizer", "exp_avg_sq"},
    {Kind::kParameter, "param", "param_origin"},
    {Kind::kUpdated, "param", "param_updated"},
    {Kind::kCommunication, "cc", "comm"},
});

}  // namespace tensorprobe::monitor
