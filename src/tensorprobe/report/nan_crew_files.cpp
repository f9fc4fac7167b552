#include "tensorprobe/report/nan_crew_files.h"

#include <algorithm>

#include "tensorprobe/cluster/wire.h"
#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/page/report_page.h"

namespace tensorprobe {
namespace {

// They are read again for it, while all other workers wait.
constexpr size_t kMostParts = 32;

size_t place_of(const Finding& finding, const CrewSearch& found) {
  const std::vector<Location>& all = found.survey.layout.locations;
  const auto place = std::ranges::find_if(all, [&](const Location& location) {
    return location.step == finding.step && location.rank == finding.rank;
  });
  return place == all.end() ? 0 : static_cast<size_t>(place - all.begin());
}

// In the layout's order.
std::vector<const Location*> nearest_parts(const Crew& crew, const CrewSearch& found,
                                           const Location& centre) {
  std::set<std::pair<int64_t, int64_t>> named;
  for (const Finding& finding : found.search.findings()) named.emplace(finding.step, finding.rank);
  for (const Birth& birth : found.search.births) {
    for (const Taint& taint : birth.way) named.emplace(taint.site.step, taint.site.rank);
  }
  std::vector<const Location*> parts;
  for (const Location& location : std::span(found.survey.layout.locations).first(found.searched)) {
    if (std::ranges::binary_search(found.survey.seers_of(location), crew.number()))
      parts.push_back(&location);
  }
  std::ranges::stable_sort(parts, {}, [&](const Location* part) {
    return std::pair(!named.contains({part->step, part->rank}),
                     std::abs(part->step - centre.step) + std::abs(part->rank - centre.rank));
  });
  parts.resize(std::min(parts.size(), kMostParts));
  std::ranges::sort(parts);
  return parts;
}

std::string make_page(const Crew& crew, const CrewSearch& found,
                      const std::vector<const Location*>& parts, page::Answer answer,
                      ReportPage& page, std::vector<Path>& written) {
  for (const Location* location : parts) page.expect(*location);
  for (const Location* location : parts) {
    std::optional<Graph> graph;
    try {
      graph.emplace(read_trace(*location));
    } catch (const Error&) {
      continue;  // The search has reported it.
    }
    page.add(*graph, *location);
  }
  if (parts.size() < found.searched) {
    answer.coverage +=
        fmt::format(" This report shows {} of those {} steps and ranks, from the files of {}.",
                    parts.size(), found.searched, crew.name_of(crew.number()));
  }
  return page.write(answer, written);
}

}  // namespace

Json::Array gather_anomaly_entries(Crew& crew, const CrewSearch& found) {
  const std::vector<Finding> findings = found.search.findings();
  const auto reader = [&](const Finding& finding) {
    return found.readers.at(place_of(finding, found));
  };
  std::vector<Finding> own = findings;
  std::erase_if(own, [&](const Finding& finding) { return reader(finding) != crew.number(); });
  const std::vector<std::string> texts =
      crew.gather(to_wire(anomaly_entries(own, found.survey.layout.locations)));
  Json::Array entries;
  if (!crew.is_leader()) return entries;
  std::vector<size_t> taken(texts.size());
  for (const Finding& finding : findings) {
    const size_t worker = reader(finding);
    entries.push_back(from_wire<Json::Array>(texts[worker]).at(taken[worker]++));
  }
  return entries;
}

std::string write_crew_page(Crew& crew, const CrewSearch& found, page::Answer answer,
                            const Path& output, double megabytes, std::vector<Path>& written) {
  if (megabytes <= 0) return {};
  const size_t centre = answer.findings.empty() ? 0 : place_of(answer.findings[0].finding, found);
  const size_t maker = found.readers.empty() ? 0 : found.readers[centre];
  std::string left_out;
  std::string sent;
  if (crew.number() == maker) {
    const Path folder =
        crew.is_leader() ? output : output / "finished_work" / fmt::format("page{}", maker);
    ReportPage page(folder, megabytes);
    const std::vector<const Location*> parts =
        found.readers.empty() ? std::vector<const Location*>()
                              : nearest_parts(crew, found, found.survey.layout.locations[centre]);
    left_out = make_page(crew, found, parts, std::move(answer), page, written);
    if (!crew.is_leader()) {
      sent = bundled({left_out, std::string(MappedFile(written.front()).bytes())});
      std::error_code ignored;
      std::filesystem::remove(written.front(), ignored);
      std::filesystem::remove(folder, ignored);
    }
  }
  const std::vector<std::string> texts = crew.gather(std::move(sent));
  if (!crew.is_leader() || maker == 0) return left_out;
  const std::vector<std::string> received = unbundled(texts[maker]);
  written.insert(written.begin(), output / "report.html");
  write_file(written.front(), received.at(1));
  return received.at(0);
}

}  // namespace tensorprobe
