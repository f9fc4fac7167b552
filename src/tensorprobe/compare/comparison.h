#pragma once

#include <array>
#include <functional>

#include "tensorprobe/compare/criteria.h"
#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/pairing.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

enum class Verdict : uint8_t { kIdentical, kWithinNoise, kDiverged, kInconclusive };
std::string_view verdict_name(Verdict verdict);

struct Coverage {
  // Records.
  int64_t compared = 0;
  int64_t target_only = 0;
  int64_t golden_only = 0;
  // Files, ranks and steps that are missing, broken or unfinished.
  int64_t unreadable = 0;
  // Pairs of tensors, by the evidence that they were measured with.
  std::array<int64_t, 5> by_method{};
  // Pairs of results that have no values, or so much noise that a fault would not show.
  int64_t unchecked = 0;
  int64_t steps = 0;
  int64_t ranks = 0;
};

struct Comparison {
  Verdict verdict = Verdict::kInconclusive;
  Coverage coverage;
  std::string level;                  // The target's.
  std::vector<Finding> findings;      // The likeliest cause first.
  std::vector<std::string> problems;  // Why there can be no pass.
  std::vector<std::string> notes;
  std::array<Path, 2> runs;  // The target and the golden run, as they were given.
  Path draft_mapping;        // Where one was written, since many modules stayed unmatched.
};

struct CompareHooks {
  // Told once what there is to compare.
  std::function<void(const Pairing&)> on_start = [](const Pairing& /*pairing*/) {};
  // Given each step of each rank once it is judged, in order.
  std::function<void(const StepPair&)> on_pair = [](const StepPair& /*pair*/) {};
  // Told the share of the work that is done. It may be called from any thread.
  StepPair::Progress on_progress = [](double /*done*/) {};
};

// Each path is a dump root, a step folder, a rank folder or a JSON file. Only one step is in memory
// at a time, of the ranks that communicate in it. What cannot be read becomes a problem, and the
// rest is still compared.
Comparison compare_runs(const Path& target, const Path& golden, const Criteria& criteria = {},
                        const CompareHooks& hooks = {});

}  // namespace tensorprobe
