#include "tensorprobe/nan/nan_search.h"

#include <algorithm>
#include <array>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/nan/inquiry.h"

namespace tensorprobe {
namespace {

struct Reading {
  size_t at = 0;
  std::optional<Graph> graph;
  Extract extract;
};

void search_steps(const Layout& layout, const NanHooks& hooks, Inquiry& inquiry) {
  std::vector<Reading> readings(static_cast<size_t>(std::min(kMostRanksAtOnce, available_cores())));
  double done = 0;
  for (const std::span<const Location> step : steps_of(layout)) {
    const bool is_settled = inquiry.is_settled();
    if (is_settled && !hooks.reads_all) return;
    std::vector<Carryover> carryovers;
    for (const Location& location : step) carryovers.push_back(inquiry.carryover_for(location));
    const auto read = [&](size_t at, size_t thread) {
      Reading& reading = readings[thread];
      reading.at = at;
      reading.extract = read_extract(step[at], carryovers[at], reading.graph);
    };
    parallel_in_order(step.size(), readings.size(), read, [&](size_t thread) {
      auto& [at, graph, extract] = readings[thread];
      // What comes after the answer counts only if it is broken.
      extract.is_read = extract.is_read && !is_settled;
      inquiry.add(step[at], std::move(extract));
      if (graph) hooks.on_graph(*graph, step[at]);
      hooks.on_progress(++done / static_cast<double>(layout.locations.size()));
    });
    if (!is_settled) inquiry.end_step(step);
  }
}

}  // namespace

std::string_view verdict_name(NanVerdict verdict) {
  constexpr std::array<std::string_view, 3> kNames{"clean", "found", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

std::vector<Finding> NanSearch::findings() const {
  std::vector<Finding> all;
  all.reserve(births.size() + wrong_deliveries.size());
  for (const Birth& birth : births) all.push_back(birth.finding);
  all.insert(all.end(), wrong_deliveries.begin(), wrong_deliveries.end());
  return all;
}

NanSearch search_for_nan(const Path& dump, const NanHooks& hooks) {
  Layout layout{};
  Inquiry inquiry;
  try {
    layout = find_layout(dump);
    hooks.on_start(layout);
    inquiry.start(layout);
    search_steps(layout, hooks, inquiry);
  } catch (const Error& error) {
    inquiry.add_unreadable(error.what());
  }
  return inquiry.finish(dump);
}

}  // namespace tensorprobe
