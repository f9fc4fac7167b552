#pragma once

#include <array>
#include <functional>

#include "tensorprobe/compare/criteria.h"
#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/pairing.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

class Crew;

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
  bool is_merged = false;             // The layouts differ, and each run's ranks were merged.
  std::vector<Finding> findings;      // The likeliest cause first.
  std::vector<std::string> problems;  // Why there can be no pass.
  std::vector<std::string> notes;
  std::array<Path, 2> runs;  // The target and the golden run, as they were given.
  Path draft_mapping;        // Where one was written, since many modules stayed unmatched.
  // Steps of ranks: all that were judged, and those whose judgement an earlier run had left.
  int64_t cases = 0;
  int64_t recalled = 0;
};

struct CompareHooks {
  // Told once what there is to compare.
  std::function<void(const Pairing&)> on_start = [](const Pairing& /*pairing*/) {};
  // Given the first pair that can be read, before `on_pair` is given any. Its outcomes may change.
  std::function<void(const StepPair&)> on_first = [](const StepPair& /*pair*/) {};
  // Given each step of each rank once it is judged: the steps in order, and their ranks from
  // several threads. A rank that is judged again is given again, and the later call counts.
  std::function<void(const StepPair&)> on_pair = [](const StepPair& /*pair*/) {};
  // Told the share of the work that is done. It may be called from any thread.
  StepPair::Progress on_progress = [](double /*done*/) {};

  // Under torchrun, what a pair leaves must last for a rerun, and this takes the place of
  // `on_first` and `on_pair`. The key stands for all that the pair's judgement rests on.
  std::function<void(const StepPair&, const Location&, const std::string& key)> on_pair_to_keep;
  // Whether an earlier run has left all of that. The pair is then not read.
  std::function<bool(const Location&, const std::string& key)> is_kept;
};

// Each path is a dump root, a step folder, a rank folder or a JSON file. Memory does not grow with
// the records of all steps and ranks. What cannot be read becomes a problem, and the rest is still
// compared.
Comparison compare_runs(const Path& target, const Path& golden, const Criteria& criteria = {},
                        const CompareHooks& hooks = {});

// The same between the workers of a crew, which all call it. Only the leader gets the answer. If
// torchrun has launched them, they keep their work in `output`.
Comparison compare_runs(Crew& crew, const Path& output, const Path& target, const Path& golden,
                        const Criteria& criteria, const CompareHooks& hooks);

}  // namespace tensorprobe
