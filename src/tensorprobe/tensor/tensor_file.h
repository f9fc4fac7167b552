#pragma once

// Reads .pt, .npy and .safetensors files, and Ascend's kernel dumps. Every error names the file.

#include <optional>

#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

// Throws unless the file has all of the tensor's elements. Fills in strides that were left empty.
void check_stored(const InputFile& file, StoredTensor& tensor);

class TensorFile {
 public:
  explicit TensorFile(const Path& path);

  const InputFile& file() const { return file_; }
  const StoredTensors& tensors() const { return tensors_; }

  // Throws unless the file is one tensor and nothing else.
  const StoredTensor& only() const;

 private:
  InputFile file_;
  StoredTensors tensors_;
};

// The values of one tensor. The file must outlive it.
class TensorReader {
 public:
  // So many elements of two tensors stay in the second cache.
  static constexpr int64_t kChunk = int64_t{1} << 15;

  TensorReader(const TensorFile& file, StoredTensor tensor);

  const StoredTensor& tensor() const { return tensor_; }

  // All of it at once.
  const View& view();

  // The next elements in row-major order, until the next call. Memory does not grow with the
  // tensor, if that is the order in the file. Damage may show only with the last element.
  const std::byte* next(int64_t count);

 private:
  void load();
  const std::byte* stream(int64_t count);

  const InputFile& file_;
  StoredTensor tensor_;
  bool can_stream_;
  int64_t next_ = 0;
  uint32_t crc_ = 0;
  std::string bytes_;
  std::optional<MappedFile> mapped_;
  std::optional<View> view_;
  std::optional<ElementReader> elements_;
};

}  // namespace tensorprobe
