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

void absorb(Consequences& all, const Consequences& more) {
  all.records += more.records;
  all.ranks.insert(more.ranks.begin(), more.ranks.end());
  all.last_step = std::max(all.last_step, more.last_step);
  for (const std::string& module : more.modules) list_among_first(all.modules, module);
}

// What one rank receives before its model's call is recorded a step earlier than the sending.
bool explains(const Finding& firm, const Finding& hearsay) {
  const int64_t lead = hearsay.kind == FindingKind::kUnrecorded ? 0 : 1;
  // A pipeline's stages come in the order of their ranks, and its data comes from the first.
  if (hearsay.kind == FindingKind::kInput && firm.rank > hearsay.rank) return false;
  return firm.rank != hearsay.rank && firm.step <= hearsay.step + lead;
}

}  // namespace

size_t label_of(const Finding& finding) {
  const bool is_data = finding.kind == FindingKind::kInput;
  return std::hash<std::string>()(sort_of(finding) + "\n" + (is_data ? "" : finding.module));
}

void list_among_first(std::vector<std::string>& names, const std::string& name) {
  if (names.size() < kMostListed && !name.empty() && std::ranges::count(names, name) == 0) {
    names.push_back(name);
  }
}

size_t Causes::add(const Finding& finding) {
  const auto [place, is_new] = by_label_.try_emplace(label_of(finding), size());
  if (is_new) {
    findings_.emplace_back(finding).causes = {place->first};
    precedents_.push_back({place->first});
  }
  findings_[place->second].repeats.ranks.insert(finding.rank);
  return place->second;
}

void Causes::add_consequences(size_t cause, const Consequences& more) {
  Finding& finding = findings_[cause];
  absorb(finding.consequences, more);
  std::erase(finding.consequences.modules, finding.module);
}

std::vector<Finding> Causes::ranked() const {
  struct Entry {
    Finding finding;
    Standing standing;
  };
  std::vector<Entry> entries;
  entries.reserve(size());
  for (size_t cause = 0; cause < size(); ++cause)
    entries.push_back({findings_[cause], precedents_[cause].standing});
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
    list_among_first(kept.repeats.modules, entry.finding.module);
    kept.repeats.ranks.merge(entry.finding.repeats.ranks);
    absorb(kept.consequences, entry.finding.consequences);
  }
  return findings;
}

std::vector<Finding> Causes::unused() const {
  std::vector<Finding> findings;
  for (size_t cause = 0; cause < size(); ++cause) {
    if (precedents_[cause].standing == Standing::kUnused) findings.push_back(findings_[cause]);
  }
  return findings;
}

}  // namespace tensorprobe
