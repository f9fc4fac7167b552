#pragma once

// The table of a comparison: a row for each leaf of either run, with msprobe's columns and then
// ours.

#include "tensorprobe/compare/step_pair.h"
#include "tensorprobe/table/cell_sink.h"

namespace tensorprobe {

class RepeatedCells;

// Which of msprobe's tables it is.
struct TableForm {
  enum class Mode : uint8_t { kStatistics, kChecksums, kTensors };

  Mode mode = Mode::kStatistics;
  bool is_debug = false;  // Of saved values, which have no stacks.

  static TableForm of(const StepPair& pair);
  std::vector<std::string> columns() const;
};

// The table lists the target's records, then those that only the golden run has. These number them
// in that order, with the golden run's others as records without rows.
size_t record_count(const StepPair& pair);
void write_rows(const StepPair& pair, TableForm form, size_t record, CellSink& sink);
void write_rows(const StepPair& pair, TableForm form, size_t record, RepeatedCells& csv);

int64_t row_count(const StepPair& pair);

}  // namespace tensorprobe
