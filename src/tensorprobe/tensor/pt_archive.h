#pragma once

// The two containers of torch.save: a zip archive, and before PyTorch 1.6 a row of pickles with the
// storages after them.

#include <map>
#include <optional>

#include "tensorprobe/tensor/dtype.h"
#include "tensorprobe/tensor/pickle.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {

class PtArchive {
 public:
  // The file must outlive the archive.
  explicit PtArchive(const InputFile& file);
  // A zip archive that is a part of the file.
  PtArchive(const InputFile& file, uint64_t start, uint64_t size);

  const PickleNode& root() const { return pickle_->root(); }
  Storage locate(const std::string& key) const;

 private:
  void open_zip(const InputFile& file, uint64_t start, uint64_t size);
  void open_row(const InputFile& file);

  std::optional<Pickle> pickle_;
  std::optional<ZipReader> zip_;
  std::map<std::string, Storage> storages_;  // Where there is no zip.
};

// Whether a file that starts so is in one of the two containers.
bool is_pt_opening(std::string_view opening);

// The older dtypes are named by a storage class, such as FloatStorage. Empty for the others.
std::string_view storage_class(DType dtype);

// From the pickled name of a storage class or of a dtype.
std::optional<DType> pickled_dtype(std::string_view name);

}  // namespace tensorprobe
