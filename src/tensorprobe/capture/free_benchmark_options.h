#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tensorprobe {

enum class Perturbation : uint8_t {
  kImprovePrecision,
  kAddNoise,
  kBitNoise,
  kChangeValue,
  kNoChange,
  kToCpu
};
inline constexpr std::array<std::string_view, 6> kPerturbations{
    "improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"};

inline std::string_view perturbation_name(Perturbation perturbation) {
  return kPerturbations[static_cast<size_t>(perturbation)];
}

// docs/free-benchmark.md says what each means.
struct FreeBenchmarkOptions {
  Perturbation perturbation = Perturbation::kImprovePrecision;
  bool fixes = false;
  bool checks_backward = false;
  bool preheats = false;
  int64_t preheat_steps = 15;
  int64_t most_samples = 20;
};

}  // namespace tensorprobe
