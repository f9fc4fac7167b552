#include "tensorprobe/tensor/tensor_file.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/ascend_file.h"
#include "tensorprobe/tensor/ckpt_file.h"
#include "tensorprobe/tensor/npy_file.h"
#include "tensorprobe/tensor/pt_archive.h"
#include "tensorprobe/tensor/pt_file.h"
#include "tensorprobe/tensor/safetensors_file.h"

namespace tensorprobe {
namespace {

template <typename Work>
decltype(auto) naming(const InputFile& file, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", file.path().string(), error.what());
  }
}

StoredTensors list_tensors(const InputFile& file) {
  if (file.size() == 0) fail("the file is empty");
  const std::string opening = file.read(0, std::min<uint64_t>(file.size(), 16));
  const Path extension = file.path().extension();
  if (opening.starts_with("\x93NUMPY")) return list_npy(file);
  if (is_pt_opening(opening)) return list_pt(file);
  if (is_ckpt_opening(opening)) return list_ckpt(file);
  if (extension == ".pt" || extension == ".pth") return list_pt(file);
  if (extension == ".npy") return list_npy(file);
  if (extension == ".safetensors" || (opening.size() > 8 && opening[8] == '{'))
    return list_safetensors(file);
  if (extension == ".ckpt") return list_ckpt(file);
  try {
    return list_ascend_dump(file);
  } catch (const Error& error) {
    fail("not a .pt, .npy or .safetensors file, and not an Ascend dump: {}", error.what());
  }
}

void check_fit(const StoredTensor& tensor, uint64_t stored_bytes) {
  if (tensor.shape.size() != tensor.strides.size()) fail("the shape and the strides do not match");
  const int64_t count = element_count(tensor.shape);
  if (count == 0) return;
  const uint64_t item_size = traits(tensor.dtype).size;
  const auto stored = static_cast<int64_t>(std::min<uint64_t>(stored_bytes / item_size, INT64_MAX));
  const Reach reached = reach(tensor.shape, tensor.strides);
  if (tensor.offset < 0 || tensor.offset + reached.lowest < 0 ||
      reached.highest >= stored - tensor.offset) {
    fail("a tensor of shape {} does not fit its {} stored elements", shape_text(tensor.shape),
         stored);
  }
  if (!may_expand(static_cast<uint64_t>(stored), static_cast<uint64_t>(count))) {
    fail("{} stored elements would expand to shape {}, which is beyond the limit", stored,
         shape_text(tensor.shape));
  }
}

bool is_row_major(const StoredTensor& tensor) {
  const Shape strides = row_major_strides(tensor.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace

void check_stored(const InputFile& file, StoredTensor& tensor) {
  const Storage& storage = tensor.storage;
  if (tensor.shape.size() > kMostAxes) fail("a shape has more than {} axes", kMostAxes);
  file.require(storage.position, storage.deflated_size > 0 ? storage.deflated_size : storage.size);
  const Shape row_major = row_major_strides(tensor.shape);
  if (tensor.strides.empty()) tensor.strides = row_major;
  if (!tensor.unpack) check_fit(tensor, storage.size);
}

TensorFile::TensorFile(const Path& path) : file_(path) {
  naming(file_, [&] {
    tensors_ = list_tensors(file_);
    for (StoredTensor& tensor : tensors_) check_stored(file_, tensor);
  });
}

const StoredTensor& TensorFile::only() const {
  if (tensors_.size() != 1 || !tensors_[0].name.empty()) {
    fail("{}: the file does not hold one plain tensor", file_.path().string());
  }
  return tensors_[0];
}

TensorReader::TensorReader(const TensorFile& file, StoredTensor tensor)
    : file_(file.file()),
      tensor_(std::move(tensor)),
      can_stream_(!tensor_.unpack && tensor_.storage.deflated_size == 0 && is_row_major(tensor_)) {}

const View& TensorReader::view() {
  if (!view_) naming(file_, [&] { load(); });
  return *view_;
}

void TensorReader::load() {
  const Storage& storage = tensor_.storage;
  std::string_view bytes;
  if (tensor_.unpack || storage.deflated_size > 0) {
    bytes_ = read_storage(file_, storage);
    if (tensor_.unpack) bytes_ = tensor_.unpack(std::move(bytes_));
    bytes = bytes_;
    check_fit(tensor_, bytes.size());
  } else {
    bytes = mapped_.emplace(file_).bytes().substr(storage.position, storage.size);
    if (storage.crc != 0) check_crc(storage, crc_of(bytes));
  }
  const int64_t first = element_count(tensor_.shape) == 0 ? 0 : tensor_.offset;
  view_ = View{reinterpret_cast<const std::byte*>(bytes.data()) +
                   static_cast<size_t>(first) * traits(tensor_.dtype).size,
               tensor_.dtype, tensor_.shape, tensor_.strides};
}

const std::byte* TensorReader::next(int64_t count) {
  if (can_stream_) return naming(file_, [&] { return stream(count); });
  if (!elements_) elements_.emplace(view());
  return elements_->read(std::exchange(next_, next_ + count), count);
}

const std::byte* TensorReader::stream(int64_t count) {
  const Storage& storage = tensor_.storage;
  const uint64_t item_size = traits(tensor_.dtype).size;
  const uint64_t first = static_cast<uint64_t>(tensor_.offset + next_) * item_size;
  const uint64_t size = static_cast<uint64_t>(count) * item_size;
  if (bytes_.size() < size) bytes_.resize(size);
  file_.read(storage.position + first, {bytes_.data(), size});
  next_ += count;
  // The checksum is of the whole storage, which a view need not cover.
  if (storage.crc != 0 && tensor_.offset == 0) {
    crc_ = crc_of({bytes_.data(), size}, crc_);
    if (first + size == storage.size) check_crc(storage, crc_);
  }
  return reinterpret_cast<const std::byte*>(bytes_.data());
}

}  // namespace tensorprobe
