#include "tensorprobe/compare/causes.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace tensorprobe {
namespace {

// As many findings of one sort as this have one origin: a wrong option, checkpoint or kernel.
constexpr size_t kLeastRepeats = 3;
constexpr size_t kMostListed = 8;

std::string sort_of(const Finding& finding) {
  // Where weights or data are first used says nothing about why they differ.
  if (finding.kind == FindingKind::kWeights || finding.kind == FindingKind::kInput) {
    return std::string(kind_name(finding.kind));
  }
  return fmt::format("{}\n{}\n{}\n{}", kind_name(finding.kind), phase_name(finding.phase),
                     finding.op, short_location(finding.source));
}

void list(std::vector<std::string>& names, const std::string& name) {
  if (!name.empty() && names.size() < kMostListed && std::ranges::count(names, name) == 0) {
    names.push_back(name);
  }
}

void absorb(Consequences& all, const Consequences& more) {
  all.records += more.records;
  all.ranks.insert(more.ranks.begin(), more.ranks.end());
  all.last_step = std::max(all.last_step, more.last_step);
  for (const std::string& module : more.modules) list(all.modules, module);
}

// What one rank receives before its model's call is recorded a step earlier than the sending.
bool explains(const Finding& firm, const Finding& hearsay) {
  const int64_t lead = hearsay.kind == FindingKind::kUnrecorded ? 0 : 1;
  // A pipeline's stages come in the order of their ranks, and its data comes from the first.
  if (hearsay.kind == FindingKind::kInput && firm.rank > hearsay.rank) return false;
  return firm.rank != hearsay.rank && firm.step <= hearsay.step + lead;
}

}  // namespace

size_t Causes::add(Finding finding, Standing standing) {
  const bool is_data = finding.kind == FindingKind::kInput;
  const auto [place, is_new] =
      by_place_.try_emplace(sort_of(finding) + "\n" + (is_data ? "" : finding.module), size());
  if (is_new) {
    finding.repeats.ranks = {finding.rank};
    finding.causes = {size()};
    entries_.push_back({std::move(finding), standing});
    return place->second;
  }
  Entry& entry = entries_[place->second];
  entry.finding.repeats.ranks.insert(finding.rank);
  entry.standing = std::min(entry.standing, standing);
  return place->second;
}

void Causes::note_consequence(size_t cause, const StepPair& pair, size_t node) {
  const Record& record = *pair.target[node].record;
  Finding& finding = entries_[cause].finding;
  ++finding.consequences.records;
  finding.consequences.ranks.insert(pair.rank);
  finding.consequences.last_step = pair.step;
  if (record.module != finding.module) list(finding.consequences.modules, record.module);
}

void Causes::note_use(size_t cause) {
  Standing& standing = entries_[cause].standing;
  if (!matters(cause)) standing = Standing::kFirm;
  for (const size_t other : std::exchange(entries_[cause].merged, {})) note_use(other);
}

void Causes::note_merge(size_t kept, size_t lost) {
  if (kept != lost && lost != kNone && !matters(lost)) entries_[kept].merged.insert(lost);
}

size_t Causes::first_firm() const {
  const auto found = std::ranges::find(entries_, Standing::kFirm, &Entry::standing);
  return found == entries_.end() ? kNone : static_cast<size_t>(found - entries_.begin());
}

std::vector<Finding> Causes::ranked() const {
  std::vector<Entry> entries = entries_;
  for (Entry& entry : entries) {
    if (entry.standing != Standing::kHearsay) continue;
    const auto origin = std::ranges::find_if(entries, [&](const Entry& other) {
      return other.standing == Standing::kFirm && explains(other.finding, entry.finding);
    });
    if (origin == entries.end()) continue;
    absorb(origin->finding.consequences, entry.finding.consequences);
    entry.standing = Standing::kUnused;
  }
  std::erase_if(entries, [](const Entry& entry) { return entry.standing == Standing::kUnused; });
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) {
    return std::tuple(std::max(entry.standing, Standing::kHearsay), entry.finding.step,
                      entry.finding.position);
  });

  std::map<std::string, size_t> counts;
  for (const Entry& entry : entries) ++counts[sort_of(entry.finding)];
  std::map<std::string, size_t> firsts;
  std::vector<Finding> findings;
  for (Entry& entry : entries) {
    const std::string sort = sort_of(entry.finding);
    const auto [first, is_first] = firsts.try_emplace(sort, findings.size());
    if (is_first || counts[sort] < kLeastRepeats) {
      findings.push_back(std::move(entry.finding));
      continue;
    }
    Finding& kept = findings[first->second];
    ++kept.repeats.places;
    kept.causes.push_back(entry.finding.causes.front());
    list(kept.repeats.modules, entry.finding.module);
    kept.repeats.ranks.merge(entry.finding.repeats.ranks);
    absorb(kept.consequences, entry.finding.consequences);
  }
  return findings;
}

std::vector<Finding> Causes::unused() const {
  std::vector<Finding> findings;
  for (const Entry& entry : entries_) {
    if (entry.standing == Standing::kUnused) findings.push_back(entry.finding);
  }
  return findings;
}

}  // namespace tensorprobe
