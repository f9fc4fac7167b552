#pragma once

// The tables of check-config, with msprobe's columns and then ours.

#include "tensorprobe/base/files.h"
#include "tensorprobe/setup/setup_comparison.h"

namespace tensorprobe {

void write_setup_workbook(const Path& path, const setup::SetupComparison& comparison);

// The CSV of a check of logs. msprobe's has its header and its answers in Chinese.
struct LogTable {
  bool verifies;  // Then the expected value comes first.
  bool is_chinese;
};
void write_log_table(const Path& path, const setup::Rows& rows, LogTable form);

}  // namespace tensorprobe
