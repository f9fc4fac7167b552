#include "tensorprobe/report/page/head.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/report/page/picture.h"

namespace tensorprobe::page {
namespace {

// Pictures are drawn until either limit is reached.
constexpr size_t kMostPictures = 24;
constexpr int64_t kMostDrawnElements = int64_t{1} << 28;

Json::Array to_json(Focus focus) {
  return {static_cast<int64_t>(focus.part), static_cast<int64_t>(focus.row)};
}

void pack_part(const Part& part, Packer& out) {
  out.integer(part.step);
  out.integer(part.rank);
  out.count(part.has_guessed_flow ? 1 : 0);
  out.count(part.target_rows);
  out.count(part.rows());
  for (const size_t count : part.counts) out.count(count);
  out.count(static_cast<uint64_t>(part.nan));
  for (const double figure : {part.largest, part.median, part.gradient_norm}) out.estimate(figure);
  out.count(part.tree);
  out.link(part.communications, part.tree);
  out.link(part.series, part.tree);
}

}  // namespace

Head::Head(const Answer& answer, std::span<const Part> parts, const Axes& axes)
    : answer_(answer), parts_(parts), causes_(parts.size()) {
  for (size_t part = 0; part < parts.size(); ++part)
    by_folder_.try_emplace(parts[part].folder, part);
  for (const PageFinding& entry : answer.findings) foci_.push_back(focus_of(entry.finding.place));
  find_causes();
  Json::Array places;
  for (const PageFinding& entry : answer.findings) places.push_back(place_of(entry));
  Json::Array runs;
  for (const Path& run : answer.runs) runs.emplace_back(run.string());
  facts_ = {{"version", TENSORPROBE_VERSION},
            {"command", answer.command},
            {"runs", std::move(runs)},
            {"summary", answer.summary},
            {"places", std::move(places)},
            {"coverage", answer.coverage},
            {"purpose", answer.next ? answer.next->purpose : ""},
            {"mappings", answer.mappings},
            {"steps", Json::Array(axes.steps.begin(), axes.steps.end())},
            {"ranks", Json::Array(axes.ranks.begin(), axes.ranks.end())},
            {"isMerged", answer.is_merged},
            {"blockRows", kBlockRows}};
}

Focus Head::focus_of(const RecordPlace& place) const {
  const auto found = by_folder_.find(place.folder);
  return found == by_folder_.end() ? Focus{}
                                   : Focus{found->second, parts_[found->second].row_of(place)};
}

void Head::find_causes() {
  std::map<size_t, size_t> findings;  // By the number of a cause.
  for (size_t number = 0; number < answer_.findings.size(); ++number) {
    const PageFinding& entry = answer_.findings[number];
    for (const size_t cause : entry.finding.causes) findings[cause] = number;
    if (const Focus focus = foci_[number]; focus.part != kNone)
      causes_[focus.part].emplace(focus.row, number);
    for (size_t part = 0; part < parts_.size() && !entry.also_ranks.empty(); ++part) {
      if (parts_[part].step == entry.finding.step &&
          std::ranges::count(entry.also_ranks, parts_[part].rank) > 0)
        causes_[part].emplace(kNone, number);
    }
  }
  for (size_t part = 0; part < parts_.size(); ++part) {
    for (const auto& [row, cause] : parts_[part].blamed) {
      if (findings.contains(cause)) causes_[part].emplace(row, findings.at(cause));
    }
  }
}

Json::Array Head::draw(const Finding& finding) {
  Json::Array drawn;
  for (const Exhibit& exhibit : finding.exhibits) {
    const int64_t elements = element_count(exhibit.target.info.shape);
    if (elements == 0) continue;
    Json::Object entry{{"slot", exhibit.slot}};
    try {
      if (pictures_.size() == kMostPictures || drawn_elements_ > kMostDrawnElements)
        fail("Only the first findings' tensors are drawn.");
      drawn_elements_ += elements;
      Packer out;
      pack_picture(exhibit, out);
      entry.emplace_back("picture", pictures_.size());
      pictures_.push_back(out.finish());
    } catch (const Error& error) {
      entry.emplace_back("problem", error.what());
    }
    drawn.emplace_back(std::move(entry));
  }
  return drawn;
}

Json Head::place_of(const PageFinding& entry) {
  Json::Array way;
  for (const RecordPlace& place : entry.way) way.emplace_back(to_json(focus_of(place)));
  if (!entry.way.empty()) foci_.push_back(focus_of(entry.way.back()));
  return Json::Object{{"at", to_json(focus_of(entry.finding.place))},
                      {"way", std::move(way)},
                      {"exhibits", draw(entry.finding)}};
}

std::string Head::pack(const std::string& left_out) const {
  Packer out;
  out.text(compact_json(facts_));
  out.text(left_out);
  out.count(parts_.size());
  for (size_t part = 0; part < parts_.size(); ++part) {
    pack_part(parts_[part], out);
    out.count(causes_[part].size());
    for (const auto& [row, finding] : causes_[part]) {
      out.link(row, 0);
      out.count(finding);
    }
  }
  return out.finish();
}

}  // namespace tensorprobe::page
