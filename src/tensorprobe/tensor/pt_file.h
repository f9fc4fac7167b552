#pragma once

// Files that hold one tensor in the format of torch.save, without PyTorch.

#include <optional>

#include "tensorprobe/base/files.h"
#include "tensorprobe/tensor/view.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {

// Writes a contiguous copy that torch.load reads with weights_only=True. HiFloat8, which PyTorch
// has no dtype for, is written as its bytes.
void write_pt(const Path& path, const View& view);

// A tensor, read in place from its mapped file.
class PtFile {
 public:
  explicit PtFile(const Path& path);

  const View& view() const { return view_; }

 private:
  MappedFile file_;
  std::optional<ZipReader> archive_;
  View view_;
};

}  // namespace tensorprobe
