#pragma once

// Those of find-nan's files that take records, which only some worker can read. All workers call
// these, and the leader gets the result.

#include "tensorprobe/nan/crew_search.h"
#include "tensorprobe/report/page/answer.h"

namespace tensorprobe {

// See anomaly_entries().
Json::Array gather_anomaly_entries(Crew& crew, const CrewSearch& found);

// The worker that has the first finding makes the page, of the nearest steps and ranks that it
// sees, and the leader writes it. The rest is as for ReportPage::write().
std::string write_crew_page(Crew& crew, const CrewSearch& found, page::Answer answer,
                            const Path& output, double megabytes, std::vector<Path>& written);

}  // namespace tensorprobe
