#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/inspect/recording_query.h"
#include "tensorprobe/inspect/tensor_text.h"

namespace tensorprobe {

struct ShowRequest {
  Path path;
  Path golden;  // A second tensor file, or empty.
  RecordQuery records;
  TensorQuery tensors;
  bool as_json = false;
};

ExitStatus run_show(ShowRequest request);

}  // namespace tensorprobe
