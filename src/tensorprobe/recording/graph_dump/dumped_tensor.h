#pragma once

// One input or output of one launch of a kernel: a file, or a row of statistic.csv.

#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe::graph_dump {

struct DumpedTensor {
  std::string op;
  std::string kernel;  // In a file's name it is flat.
  int64_t task = 0;
  int64_t stream = 0;
  int64_t time = 0;
  bool is_output = false;
  std::optional<int64_t> slot;  // None for a raw file, which holds all of a launch.
  Path file;                    // Empty for a row.
  TensorInfo info;
};

// "<op>.<kernel>.<task>.<stream>.<time>", and unless it is raw, ".<input|output>.<slot>...npy".
std::optional<DumpedTensor> parse_file_name(std::string_view name);

// The files of kernels in a folder, by time. None is opened but mapping.csv.
std::vector<DumpedTensor> list_tensor_files(const Path& folder, std::vector<std::string>& problems);

// The same with their figures, and a raw file's tensors one by one.
std::vector<DumpedTensor> read_tensor_files(const Path& folder, bool with_checksums,
                                            std::vector<std::string>& problems);

// Those, and the rows of statistic.csv that have no file, by time.
std::vector<DumpedTensor> read_tensors(const Path& folder, std::vector<std::string>& problems);

// As MindSpore spells it: "BFloat16".
std::string dtype_text(DType dtype);

}  // namespace tensorprobe::graph_dump
