#pragma once

// What is known of how each setting bears on a run's numbers.

#include <cstdint>
#include <string_view>

namespace tensorprobe::setup {

enum class Effect : uint8_t {
  kResults,   // Another computation.
  kRounding,  // The same computation, in another precision or order.
  kPossible,  // It depends on the program.
  kNone,
};
std::string_view effect_name(Effect effect);

struct Bearing {
  Effect effect;
  std::string_view why;
  std::string_view unset;  // What a variable's absence means, where that is known.
};

Bearing variable_effect(std::string_view name, bool is_exported = false);  // By a launch script.
Bearing package_effect(std::string_view name);  // In lower case, with hyphens.
Bearing switch_effect(std::string_view name);
Bearing generator_effect(std::string_view name);
Bearing hyperparameter_effect(std::string_view name);

}  // namespace tensorprobe::setup
