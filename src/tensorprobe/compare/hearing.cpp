#include "tensorprobe/compare/hearing.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/merge/awaited.h"
#include "tensorprobe/compare/merge/merging.h"

namespace tensorprobe {
namespace {

void add_unreadable(const std::vector<std::string>& problems, Count& count) {
  count.coverage.unreadable += std::ssize(problems);
  for (const std::string& problem : problems) count.remarks.push_back({{}, problem, true});
}

std::unique_ptr<StepPair> load_merged(const LocationPair& places, const Criteria& criteria,
                                      const StepPair::Progress& progress, Count& count) {
  try {
    std::unique_ptr<StepPair> pair = merge::load_merged(places, criteria, progress);
    for (const Graph* graph : {&pair->target, &pair->golden})
      add_unreadable(graph->trace().problems, count);
    add_unreadable(pair->unreadable_files, count);
    count.remarks.push_back({"merged", merge::merging_note(*pair->merged)});
    return pair;
  } catch (const Error& error) {
    add_unreadable({error.what()}, count);
    return nullptr;
  }
}

// Null if a side cannot be read.
std::unique_ptr<StepPair> load(const LocationPair& places, const Criteria& criteria,
                               const StepPair::Progress& progress, Count& count) {
  if (places.is_merged()) return load_merged(places, criteria, progress, count);
  const Mappings& mappings = criteria.mappings;
  std::array<std::optional<Graph>, 2> graphs;
  std::array<std::vector<std::string>, 2> errors;
  parallel_for(2, available_cores(), [&](size_t side) {
    try {
      graphs[side].emplace(
          merge::with_awaited_inputs(read_trace(side == 0 ? places.target : places.golden)),
          side == 0 ? &mappings : nullptr);
    } catch (const Error& error) {
      errors[side] = {error.what()};
    }
  });
  for (const std::vector<std::string>& error : errors) add_unreadable(error, count);
  if (!graphs[0] || !graphs[1]) return nullptr;
  for (const std::optional<Graph>& graph : graphs) add_unreadable(graph->trace().problems, count);
  auto pair = std::make_unique<StepPair>(std::move(*graphs[0]), std::move(*graphs[1]),
                                         places.target, mappings, progress);
  add_unreadable(pair->unreadable_files, count);
  return pair;
}

std::vector<Remark> caveats_of(const History& history, int64_t step) {
  std::vector<Remark> caveats;
  if (history.has_flipped()) {
    caveats.push_back(
        {"flip",
         fmt::format(
             "Noise changed a discrete choice, first at {}. What depends on that was not judged.",
             history.first_flip())});
  }
  if (history.has_unseen_past() && history.typical_drift() > 0) {
    caveats.push_back(
        {"drift", fmt::format("The weights differ by about {} when step {} begins, which was taken "
                              "for noise. Record the steps before it to check that.",
                              error_text(history.typical_drift()), step)});
  }
  return caveats;
}

}  // namespace

Hearing::Hearing(const Case& subject, const Criteria& criteria, Past past,
                 const StepPair::Progress& progress)
    : criteria_(criteria),
      past_(std::move(past)),
      pair_(load(subject.places, criteria, progress, unjudged_)) {
  if (!pair_) return;
  for (const std::vector<Cell>& cells : pair_->cells) {
    for (const Cell& cell : cells) first_outcomes_.push_back(cell.outcome);
  }
  note_pairing();
  if (subject.good) calibrate(subject);
}

// Freeing a large step takes as long as aligning it.
Hearing::~Hearing() {
  if (!pair_) return;
  parallel_for(2, available_cores(), [&](size_t side) {
    if (side == 1) pair_->cells.clear();
    const Graph freed = std::move(side == 0 ? pair_->target : pair_->golden);
  });
}

Testimony Hearing::judge(const Precedents& earlier, const Brief& brief, Past& after) {
  after = past_;
  if (!pair_) return {.count = unjudged_};
  StepPair& pair = *pair_;
  forget_judgement();
  // Ranks share their weights, and not every way in which they do is on record.
  size_t& cause = after.history.cause;
  if (cause != kNone && !matters(earlier[cause].standing)) cause = kNone;
  const auto firm = std::ranges::find(earlier, Standing::kFirm, &Precedent::standing);
  if (firm != earlier.end()) cause = std::min(cause, static_cast<size_t>(firm - earlier.begin()));

  Claims claims(earlier);
  Testimony testimony{.step = pair.step,
                      .rank = pair.rank,
                      .was_read = true,
                      .was_briefed = !brief.empty(),
                      .level = pair.target.trace().level,
                      .world_size = pair.target.trace().world_size,
                      .records = pair.target.size() + pair.golden.size(),
                      .count = unjudged_};
  testimony.stops = Judge(pair, after.history, {criteria_, claims, brief}, calibration_).run();
  testimony.findings = claims.findings();
  testimony.claims = claims.take();
  testimony.caveats = caveats_of(after.history, pair.step);
  count_pair(pair, criteria_, testimony.count);
  return testimony;
}

void Hearing::forget_judgement() {
  auto outcome = first_outcomes_.begin();
  for (std::vector<Cell>& cells : pair_->cells) {
    for (Cell& cell : cells) {
      cell.outcome = *outcome++;
      cell.expected = cell.allowed = 0;
      cell.is_judged = cell.is_flipped = cell.is_garbage = false;
    }
  }
  pair_->blamed.clear();
  pair_->update_errors.clear();
}

void Hearing::note_pairing() {
  const StepPair& pair = *pair_;
  std::vector<Remark>& remarks = unjudged_.remarks;
  if (pair.hashes_differently) {
    remarks.push_back({"hashes",
                       "No checksums of bfloat16 or fp8 tensors agree, and versions of msprobe "
                       "hash those differently, so their statistics were compared instead."});
  }
  if (const std::vector<std::string>& idle = pair.alignment.mapped.idle; !idle.empty()) {
    remarks.push_back(
        {"idle rows",
         fmt::format("The runs lack {} of the data mapping in step {} on rank {}, such as {}.",
                     counted(std::ssize(idle), "row"), pair.step, pair.rank, idle[0])});
  }
  const Mappings& mappings = criteria_.mappings;
  if (pair.alignment.target_paths.moves.empty() &&
      !(mappings.cells.empty() && mappings.layers.empty())) {
    remarks.push_back({"idle paths", "The cell or layer mapping changes no path of the target's."});
  }
}

void Hearing::calibrate(const Case& subject) {
  Count told_before;
  const std::unique_ptr<StepPair> pair = load(
      *subject.good, {.layouts = criteria_.layouts}, [](double /*done*/) {},
      subject.is_good_of_this_step ? unjudged_ : told_before);
  if (!pair) return;
  if (2 * std::ranges::count(pair->alignment.target_of, kNone) > std::ssize(pair->golden)) {
    unjudged_.remarks.push_back(
        {"good run",
         "The run for --noise has few records in common with the golden run, and says little."});
  }
  auto& [before, after] = past_.good;
  if (subject.is_good_of_this_step) before = after;
  after = before;
  const Criteria plain;
  const Precedents none;
  const Brief brief;
  Claims claims(none);
  Judge(*pair, after, {plain, claims, brief}, calibration_, true).run();
  after.cause = after.dormant_cause = kNone;
  after.harmless_causes.clear();
  after.settings.clear();
}

}  // namespace tensorprobe
