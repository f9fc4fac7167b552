#include "tensorprobe/nan/taint.h"

#include <array>

namespace tensorprobe {

Site site_of(const Graph& graph, size_t node, const Location& location) {
  const Record& record = *graph[node].record;
  Caption caption{record.name, record.op, record.module, *graph[node].source, record.forward};
  return {std::make_shared<const Caption>(std::move(caption)), record.phase, location.step,
          location.rank, node};
}

void Site::move_to(std::string_view module) {
  Caption moved = *caption;
  moved.module = module;
  caption = std::make_shared<const Caption>(std::move(moved));
}

Finding finding_at(const Site& site, FindingKind kind, std::string message) {
  Finding finding{kind,      site.name(), site.op(),     site.module(),     site.phase,
                  site.step, site.rank,   site.source(), std::move(message)};
  finding.place = {*site.folder, site.order};
  return finding;
}

std::string_view harm_name(Harm harm) {
  constexpr std::array<std::string_view, 6> kNames{"loss",   "update", "gradient",
                                                   "output", "state",  "result"};
  return kNames[static_cast<size_t>(harm)];
}

}  // namespace tensorprobe
