#pragma once

// Finds where the first harmful NaN or Inf of a recording was born.

#include <functional>

#include "tensorprobe/nan/nan_blame.h"

namespace tensorprobe {

enum class NanVerdict : uint8_t { kClean, kFound, kInconclusive };
std::string_view verdict_name(NanVerdict verdict);

struct NanCoverage {
  int64_t records = 0;
  int64_t unreadable = 0;  // Files, ranks and steps that are missing, broken or unfinished.
  int64_t tensors = 0;     // Of floating-point dtypes, with values and without.
  int64_t unread_tensors = 0;
  int64_t collectives = 0;  // Those whose delivery was checked, and those whose was not.
  int64_t unchecked_collectives = 0;
  int64_t steps = 0;
  int64_t ranks = 0;
};

struct NanSearch {
  NanVerdict verdict = NanVerdict::kInconclusive;
  NanCoverage coverage;
  std::vector<Birth> births;              // Of the first step that has any.
  std::vector<Finding> wrong_deliveries;  // The same.
  std::vector<std::string> problems;      // Why there can be no pass.
  std::vector<std::string> notes;
  int64_t first_step = 0;
  bool shows_calls = false;

  // The births, then the wrong deliveries.
  std::vector<Finding> findings() const;
};

struct NanHooks {
  // Told once what there is to search.
  std::function<void(const Layout&)> on_start = [](const Layout& /*layout*/) {};
  // Given each step of each rank that is read, in order.
  std::function<void(const Graph&, const Location&)> on_graph = [](const Graph& /*graph*/,
                                                                   const Location& /*location*/) {};
  // Told the share of the work that is done.
  std::function<void(double)> on_progress = [](double /*done*/) {};
  // Whether the steps after the search's end are still read, for `on_graph`.
  bool reads_all = false;
};

// `dump` is a dump root, a step folder, a rank folder or a JSON file. The search ends with the
// first step in which NaN or Inf does harm. What cannot be read becomes a problem, and the rest is
// still searched.
NanSearch search_for_nan(const Path& dump, const NanHooks& hooks = {});

}  // namespace tensorprobe
