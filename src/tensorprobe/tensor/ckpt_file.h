#pragma once

// MindSpore's .ckpt: protobuf messages one after another, each a tensor or a slice of one.

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

struct CkptEntry {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<Storage> slices;  // Whole elements, in row-major order. They are all there.
  std::string refusal;          // Why this one cannot be read.
};

// Whether a file with these first 16 bytes is one, encrypted or not.
bool is_ckpt_opening(std::string_view opening);

// Strings are left out. Throws if the file is encrypted, torn, or at odds with its checksum.
std::vector<CkptEntry> read_ckpt_entries(const InputFile& file);
StoredTensors list_ckpt(const InputFile& file);

// Throws unless it is the `crc_num` that MindSpore puts in a .safetensors file of these tensors.
void check_mindspore_crc(const InputFile& file, StoredTensors tensors, std::string_view crc_num);

}  // namespace tensorprobe
