#pragma once

// statistic.csv, with a row for each input and output of each kernel.

#include <span>

#include "tensorprobe/recording/graph_dump/dumped_tensor.h"

namespace tensorprobe::graph_dump {

// Where each column is.
class StatisticColumns {
 public:
  // Throws unless these are the titles of such a table.
  explicit StatisticColumns(const std::vector<std::string>& titles);

  // In lower case, as cell() takes them.
  const std::vector<std::string>& titles() const { return titles_; }

  // Empty if there is no such column, or the row ends before it.
  std::string_view cell(const std::vector<std::string>& row, std::string_view title) const;

  // Throws, without naming the file, if the row is damaged.
  DumpedTensor tensor(const std::vector<std::string>& row) const;

 private:
  std::vector<std::string> titles_;
};

// A row that is damaged is a problem, and the others are kept.
std::vector<DumpedTensor> read_statistics(const Path& path, std::vector<std::string>& problems);

// MindSpore's columns, and a last one with the sketch and all else that we know of the values.
void write_statistics(const Path& path, std::span<const DumpedTensor> tensors);

}  // namespace tensorprobe::graph_dump
