#include "tensorprobe/setup/random_rows.h"

#include <fmt/format.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/setup/msprobe_pack.h"
#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {
namespace {

using Sites = std::vector<const RandomCalls*>;

std::map<std::string, int64_t> counts_by_detail(const Sites& sites) {
  std::map<std::string, int64_t> counts;
  for (const RandomCalls* site : sites) counts[site->detail] += site->count;
  return counts;
}

// The first line that makes more of these calls than the same code does on the other side.
const RandomCalls& telling_site(const Sites& sites, const Sites& others) {
  std::map<std::pair<std::string, std::string>, int64_t> excess;
  for (const RandomCalls* site : sites) excess[{site->source.code, site->detail}] += site->count;
  for (const RandomCalls* site : others) excess[{site->source.code, site->detail}] -= site->count;
  for (const RandomCalls* site : sites) {
    if (excess[{site->source.code, site->detail}] > 0) return *site;
  }
  return *sites.front();
}

std::optional<Entry> entry_of(const Sites& sites, const Sites& others) {
  constexpr size_t kMostShown = 4;
  if (sites.empty()) return std::nullopt;
  Words parts;
  for (const auto& [detail, count] : counts_by_detail(sites))
    parts.push_back(counted(count, "call") + (detail.empty() ? "" : " with " + detail));
  if (parts.size() > kMostShown) {
    parts.resize(kMostShown);
    parts.emplace_back("and more");
  }
  const RandomCalls& site = telling_site(sites, others);
  return Entry{site.function, fmt::format("{}", fmt::join(parts, ", ")),
               short_location(site.source)};
}

}  // namespace

Rows compare_random_calls(const std::vector<RandomCalls>& target,
                          const std::vector<RandomCalls>& golden) {
  Words order;
  std::map<std::string, std::array<Sites, 2>> functions;
  for (const size_t side : {0, 1}) {
    for (const RandomCalls& site : side == 0 ? target : golden) {
      if (!functions.contains(site.function)) order.push_back(site.function);
      functions[site.function][side].push_back(&site);
    }
  }
  Rows rows;
  for (const std::string& function : order) {
    const auto& sides = functions[function];
    Row& row = rows.emplace_back(Row{.item = Item::kRandomCalls,
                                     .target = entry_of(sides[0], sides[1]),
                                     .golden = entry_of(sides[1], sides[0]),
                                     .matched_by = "name"});
    for (const size_t side : {0, 1}) {
      for (const RandomCalls* site : sides[side]) row.calls[side] += site->count;
    }
    if (counts_by_detail(sides[0]) == counts_by_detail(sides[1])) continue;
    row.outcome = Outcome::kDiffers;
    row.effect = Effect::kResults;
    row.why = holds(function, "seed") || holds(function, "rng")
                  ? "A seed decides all that is drawn after it."
                  : "Each call moves its generator on, so all later draws differ.";
    if (row.calls[0] == row.calls[1] && holds(function, ".nn."))
      row.why = "Dropout drops another share of the values.";
  }
  return rows;
}

std::vector<RandomCalls> as_msprobe_tracks(std::vector<RandomCalls> calls) {
  std::erase_if(calls, [](const RandomCalls& site) {
    return site.is_in_forward || !msprobe_tracks(site.function);
  });
  for (RandomCalls& site : calls) site.detail.clear();
  return calls;
}

}  // namespace tensorprobe::setup
