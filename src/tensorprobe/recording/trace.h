#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensorprobe/recording/layout.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// Innermost first. Each is "File <path>, line <n>, in <function>, \n <source line>".
using Frames = std::vector<std::string>;

// What one process recorded in one step, in the order of execution.
struct Trace {
  // The positions of the records that one names. They lie beyond the end where there is none.
  struct Links {
    size_t parent = SIZE_MAX;
    size_t forward = SIZE_MAX;
  };

  Path folder;
  std::string task;
  std::string level;
  std::string framework;
  bool is_ours = false;  // Else msprobe's.
  // Whether its checksums are known to be of bfloat16's and fp8's own bits. Some versions of
  // msprobe widen those first.
  bool hashes_raw_bits = false;
  Json settings;           // Framework switches that affect numerics.
  int64_t world_size = 0;  // 0 where unknown.
  bool is_finished = true;
  std::vector<Record> records;
  std::vector<Links> links;    // For each record.
  std::vector<Frames> stacks;  // A gradient record shares the stack of its forward record.

  // What is missing from it, each naming its file: an unfinished step, a broken side file.
  std::vector<std::string> problems;

  // MindSpore's dumper wrote it. It counts as ours where its IR shows the flow of the tensors.
  bool is_of_kernels = false;
  std::map<std::string, Path, std::less<>> tensor_files;  // Of such a dump, by data_name.

  // Throws if the name would lead out of the tensor folder.
  Path tensor_path(const TensorInfo& tensor) const;
};

// Reads the journal instead of the JSON files where it is newer.
Trace read_trace(const Location& location);

}  // namespace tensorprobe
