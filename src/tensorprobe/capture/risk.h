#pragma once

#include <string_view>

#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// Whether msprobe's filter of that level keeps a call such as "Functional.gelu".
bool passes_risk_level(RiskLevel level, std::string_view subject);

}  // namespace tensorprobe
