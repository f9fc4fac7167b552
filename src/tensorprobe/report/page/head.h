#pragma once

// The piece that the page reads first: the answer, and the index of all other pieces.

#include <map>
#include <set>
#include <span>

#include "tensorprobe/report/page/answer.h"
#include "tensorprobe/report/page/selection.h"

namespace tensorprobe::page {

// The steps and ranks that there are, whether or not they could be read.
struct Axes {
  std::set<int64_t> steps;
  std::set<int64_t> ranks;
};

class Head {
 public:
  // Reads the tensors of the first findings, for their pictures.
  Head(const Answer& answer, std::span<const Part> parts, const Axes& axes);

  // The findings, then the ends of their ways.
  const std::vector<Focus>& foci() const { return foci_; }
  const std::vector<std::string>& pictures() const { return pictures_; }

  // web/data/head.js reads it.
  std::string pack(const std::string& left_out) const;

 private:
  Focus focus_of(const RecordPlace& place) const;
  void find_causes();
  Json::Array draw(const Finding& finding);
  Json place_of(const PageFinding& entry);

  const Answer& answer_;
  std::span<const Part> parts_;
  std::map<Path, size_t> by_folder_;
  Json::Object facts_;
  std::vector<Focus> foci_;
  // For each part: rows, each with the finding that it is or repeats. kNone is the row of its name.
  std::vector<std::set<std::pair<size_t, size_t>>> causes_;
  std::vector<std::string> pictures_;
  int64_t drawn_elements_ = 0;
};

}  // namespace tensorprobe::page
