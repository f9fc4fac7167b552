#pragma once

// Finds the tensors in what torch.save wrote.

#include "tensorprobe/tensor/pt_archive.h"
#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

struct PtEntry {
  StoredTensor tensor;            // Named by the keys that lead to it, with dots between.
  std::vector<std::string> keys;  // Of the outermost few containers that it is in.
  std::string refusal;            // Why it cannot be read. Then it has only its name.
};

struct PtContents {
  std::vector<PtEntry> entries;
  std::string first_call;  // Of anything that is not a tensor.

  [[noreturn]] void refuse_as_empty() const;
};

// Whether to look into objects too, such as a whole nn.Module, or only into dicts and sequences.
enum class Objects : uint8_t { kClosed, kOpened };

PtContents search_pt(const PtArchive& archive, Objects objects);

// From a tuple of integers, or a torch.Size.
Shape unpickled_shape(const PickleNode& node);

}  // namespace tensorprobe
