#pragma once

#include <optional>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// compare_result.csv: a row for each leaf of either run, with msprobe's columns and then ours.
class ResultTable {
 public:
  // Which of msprobe's three tables it is.
  enum class Mode : uint8_t { kStatistics, kChecksums, kTensors };

  explicit ResultTable(const Path& path) : file_(path) {}

  // The first pair decides the mode.
  void add(const StepPair& pair);
  void commit();

 private:
  void write_header(Mode mode);

  AtomicFile file_;
  std::optional<Mode> mode_;
};

}  // namespace tensorprobe
