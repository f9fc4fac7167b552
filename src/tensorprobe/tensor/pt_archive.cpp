#include "tensorprobe/tensor/pt_archive.h"

#include <algorithm>
#include <array>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/byte_cursor.h"

namespace tensorprobe {
namespace {

struct StorageClass {
  DType dtype;
  std::string_view name;
};
constexpr std::array<StorageClass, 12> kStorageClasses{{
    {DType::kFloat64, "DoubleStorage"},
    {DType::kFloat32, "FloatStorage"},
    {DType::kFloat16, "HalfStorage"},
    {DType::kBFloat16, "BFloat16Storage"},
    {DType::kInt64, "LongStorage"},
    {DType::kInt32, "IntStorage"},
    {DType::kInt16, "ShortStorage"},
    {DType::kInt8, "CharStorage"},
    {DType::kUInt8, "ByteStorage"},
    {DType::kBool, "BoolStorage"},
    {DType::kComplex64, "ComplexFloatStorage"},
    {DType::kComplex128, "ComplexDoubleStorage"},
}};

constexpr char kProtocol = '\x80';
constexpr size_t kOpeningSize = 16;

// Its first pickle is a number of ten bytes. From protocol 4 on, a frame comes before that.
bool is_row_opening(std::string_view opening) {
  constexpr size_t kFrameSize = 9;
  if (opening.size() < 2 || opening[0] != kProtocol) return false;
  opening.remove_prefix(2);
  if (opening.starts_with('\x95')) opening.remove_prefix(std::min(kFrameSize, opening.size()));
  return opening.starts_with("\x8A\x0A");
}

// The row counts each storage in elements, and only the pickle says how large those are.
std::map<std::string, uint64_t> item_sizes(const Pickle& pickle) {
  std::map<std::string, uint64_t> sizes;
  for (const PickleNode& node : pickle.nodes()) {
    if (node.kind != PickleNode::Kind::kPersistent) continue;
    const auto& id = node.items[0]->items;
    if (id.size() < 3 || id[0]->text != "storage") continue;
    const std::string& type = id[1]->text;
    const auto dtype = type.ends_with(".UntypedStorage") ? DType::kUInt8 : pickled_dtype(type);
    if (!dtype) fail("tensors of {} are not supported", type);
    sizes[id[2]->text] = traits(*dtype).size;
  }
  return sizes;
}

}  // namespace

PtArchive::PtArchive(const InputFile& file) {
  const std::string opening = file.read(0, std::min<uint64_t>(file.size(), kOpeningSize));
  if (is_row_opening(opening)) {
    open_row(file);
  } else if (opening.starts_with(kProtocol)) {
    fail("it is a plain pickle, and not a file of torch.save");
  } else {
    open_zip(file, 0, file.size());
  }
}

PtArchive::PtArchive(const InputFile& file, uint64_t start, uint64_t size) {
  open_zip(file, start, size);
}

void PtArchive::open_zip(const InputFile& file, uint64_t start, uint64_t size) {
  const ZipReader& zip = zip_.emplace(file, start, size);
  if (!zip.contains(zip.root() + "data.pkl")) {
    fail(
        "it is a zip archive without data.pkl, so not a file of torch.save; if it is an .npz, "
        "unzip it and give its .npy files");
  }
  const std::string order = zip.root() + "byteorder";
  if (zip.contains(order) && zip.read(order, kMostPickleBytes) != "little") {
    fail("big-endian tensors are not supported");
  }
  pickle_.emplace(zip.read(zip.root() + "data.pkl", kMostPickleBytes));
}

void PtArchive::open_row(const InputFile& file) {
  const std::string opening = file.read(0, std::min(file.size(), kMostPickleBytes));
  std::string_view rest = opening;
  // A magic number, a version, and facts about the machine.
  for (int skipped = 0; skipped < 3; ++skipped) rest.remove_prefix(Pickle(rest).size());
  rest.remove_prefix(pickle_.emplace(rest).size());
  const Pickle keys(rest);
  const std::map<std::string, uint64_t> sizes = item_sizes(*pickle_);
  uint64_t position = opening.size() - rest.size() + keys.size();
  for (const PickleNode* key : keys.root().contents) {
    const auto count = ByteCursor(file.read(position, sizeof(uint64_t))).read<uint64_t>();
    if (!sizes.contains(key->text) || count > file.size()) fail("the file is cut short or damaged");
    const Storage storage{position + sizeof count, count * sizes.at(key->text)};
    file.require(storage.position, storage.size);
    position = storage.position + storage.size;
    storages_[key->text] = storage;
  }
}

Storage PtArchive::locate(const std::string& key) const {
  if (zip_) return zip_->locate(zip_->root() + "data/" + key);
  if (!storages_.contains(key)) fail("the file has no storage {}", key);
  return storages_.at(key);
}

bool is_pt_opening(std::string_view opening) {
  return opening.starts_with("PK\3\4") || is_row_opening(opening);
}

std::string_view storage_class(DType dtype) {
  const auto* known = std::ranges::find(kStorageClasses, dtype, &StorageClass::dtype);
  return known != kStorageClasses.end() ? known->name : "";
}

std::optional<DType> pickled_dtype(std::string_view name) {
  const auto* known =
      std::ranges::find(kStorageClasses, name.substr(name.rfind('.') + 1), &StorageClass::name);
  return known != kStorageClasses.end() ? known->dtype : parse_dtype(name);
}

}  // namespace tensorprobe
