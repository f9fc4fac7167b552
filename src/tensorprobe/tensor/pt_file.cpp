#include "tensorprobe/tensor/pt_file.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/pickle.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {
namespace {

using Kind = PickleNode::Kind;

// The older dtypes are named by a storage class and rebuilt by _rebuild_tensor_v2. The others have
// untyped storage, and _rebuild_tensor_v3 takes the dtype as its seventh argument.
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

std::string pickled_global(std::string_view module, std::string_view name) {
  return fmt::format("c{}\n{}\n", module, name);
}

std::string pickled_text(std::string_view text) {
  std::string out = "X";
  append_little_endian(out, static_cast<uint32_t>(text.size()));
  return out.append(text);
}

std::string pickled_integer(int64_t value) {
  std::string out;
  if (value <= std::numeric_limits<int32_t>::max()) {
    append_little_endian(out, 'J', static_cast<int32_t>(value));
  } else {
    append_little_endian(out, '\x8A', uint8_t{sizeof value}, value);
  }
  return out;
}

std::string pickled_shape(const Shape& shape) {
  std::string out = "(";
  for (const int64_t extent : shape) out += pickled_integer(extent);
  return out + "t";
}

std::string pickled_tensor(DType dtype, const Shape& shape) {
  if (dtype == DType::kHiFloat8) dtype = DType::kUInt8;
  const auto* storage = std::ranges::find(kStorageClasses, dtype, &StorageClass::dtype);
  const bool typed = storage != kStorageClasses.end();
  const int64_t unit = typed ? 1 : static_cast<int64_t>(traits(dtype).size);

  std::string out = "\x80\x02";
  out += pickled_global("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  out += "((" + pickled_text("storage");
  out += typed ? pickled_global("torch", storage->name)
               : pickled_global("torch.storage", "UntypedStorage");
  out += pickled_text("0") + pickled_text("cpu") + pickled_integer(element_count(shape) * unit);
  out += "tQ" + pickled_integer(0) + pickled_shape(shape) + pickled_shape(row_major_strides(shape));
  out += "\x89" + pickled_global("collections", "OrderedDict") + ")R";  // No gradient, no hooks.
  if (!typed) out += pickled_global("torch", traits(dtype).name);
  return out + "tR.";
}

const PickleNode& item(const PickleNode& parent, size_t index, Kind kind) {
  if (index >= parent.items.size() || parent.items[index]->kind != kind) {
    fail("a tensor's description is damaged");
  }
  return *parent.items[index];
}

Shape read_shape(const PickleNode& tuple) {
  if (tuple.items.size() > kMostAxes) fail("a shape has more than {} axes", kMostAxes);
  Shape shape;
  for (size_t axis = 0; axis < tuple.items.size(); ++axis) {
    shape.push_back(item(tuple, axis, Kind::kInteger).integer);
  }
  return shape;
}

// `typed` is for _rebuild_tensor_v2.
StoredTensor describe(const PickleNode& call, bool typed, const ZipReader& archive) {
  const PickleNode& arguments = item(call, 1, Kind::kTuple);
  const size_t metadata = typed ? 6 : 7;
  if (arguments.items.size() > metadata && arguments.items[metadata]->kind == Kind::kAssigned) {
    fail("the tensor has a pending conjugation or negation, which is not supported");
  }
  const PickleNode& storage = item(item(arguments, 0, Kind::kPersistent), 0, Kind::kTuple);
  const std::string_view type =
      (typed ? item(storage, 1, Kind::kGlobal) : item(arguments, 6, Kind::kGlobal)).text;
  const auto* known =
      std::ranges::find(kStorageClasses, type.substr(type.rfind('.') + 1), &StorageClass::name);
  const std::optional<DType> dtype =
      known != kStorageClasses.end() ? known->dtype : parse_dtype(type);
  if (!dtype) fail("tensors of {} are not supported", type);
  return {{},
          *dtype,
          read_shape(item(arguments, 2, Kind::kTuple)),
          archive.locate(archive.root() + "data/" + item(storage, 2, Kind::kText).text),
          read_shape(item(arguments, 3, Kind::kTuple)),
          item(arguments, 1, Kind::kInteger).integer};
}

class TensorSearch {
 public:
  explicit TensorSearch(const ZipReader& archive) : archive_(archive) {}

  StoredTensors run(const PickleNode& root) {
    visit(root, "", 0);
    if (found_.empty() && !other_call_.empty()) {
      fail("the file holds a call of {} and not a plain tensor; it was not run", other_call_);
    }
    if (found_.empty()) fail("the file holds no tensor");
    return std::move(found_);
  }

 private:
  // A pickle may refer to one part many times over.
  static constexpr size_t kMostVisits = 4'000'000;
  static constexpr size_t kLongestName = 1024;

  void visit(const PickleNode& node, const std::string& name, int depth) {
    if (depth > kMostNesting) fail("nested more than {} deep", kMostNesting);
    if (++visits_ > kMostVisits || found_.size() > kMostArchiveEntries) {
      fail("the pickle has too many parts");
    }
    if (node.kind == Kind::kCall) return visit_call(node, name, depth);
    const bool is_dict = node.kind == Kind::kAssigned;
    const std::vector<const PickleNode*> items = contents(node);
    for (size_t index = is_dict ? 1 : 0; index < items.size(); index += is_dict ? 2 : 1) {
      const PickleNode* key = is_dict ? items[index - 1] : nullptr;
      std::string inner = name.empty() ? "" : name + ".";
      inner += key == nullptr             ? std::to_string(index)
               : key->kind == Kind::kText ? key->text.substr(0, kLongestName)
                                          : std::to_string(key->integer);
      visit(*items[index], inner.substr(0, kLongestName), depth + 1);
    }
  }

  // A long list or dict is filled in several batches.
  std::vector<const PickleNode*> contents(const PickleNode& node) {
    if (node.kind == Kind::kTuple) return node.items;
    if (node.kind != Kind::kAppended && node.kind != Kind::kAssigned) return {};
    std::vector<const PickleNode*> items;
    for (const PickleNode* batch = &node; batch->kind == node.kind; batch = batch->items[0]) {
      items.insert(items.end(), batch->items.rbegin(), batch->items.rend() - 1);
      ++visits_;
    }
    std::ranges::reverse(items);
    return items;
  }

  void visit_call(const PickleNode& call, const std::string& name, int depth) {
    const std::string& function = call.items[0]->text;
    const PickleNode& arguments = *call.items[1];
    const bool typed = function == "torch._utils._rebuild_tensor_v2";
    if (typed || function == "torch._utils._rebuild_tensor_v3") {
      found_.push_back(describe(call, typed, archive_));
      found_.back().name = name;
    } else if (function.starts_with("torch._utils._rebuild_parameter")) {
      visit(item(arguments, 0, Kind::kCall), name, depth + 1);
    } else if (function == "torch._tensor._rebuild_from_type_v2") {
      // A tensor with attributes: its function, its class, then that function's arguments.
      const PickleNode inner{
          Kind::kCall,
          0,
          {},
          {&item(arguments, 0, Kind::kGlobal), &item(arguments, 2, Kind::kTuple)}};
      visit(inner, name, depth + 1);
    } else if (function.starts_with("torch._utils._rebuild_")) {
      fail("the file holds a call of {} and not a plain tensor; it was not run", function);
    } else if (other_call_.empty()) {
      other_call_ = function.substr(0, kLongestName);
    }
  }

  const ZipReader& archive_;
  StoredTensors found_;
  std::string other_call_;
  size_t visits_ = 0;
};

}  // namespace

void write_pt(const Path& path, const View& view) {
  AtomicFile file(path);
  ZipWriter archive(file);
  archive.add("tensor/data.pkl", pickled_tensor(view.dtype, view.shape));
  archive.add("tensor/byteorder", "little");

  const int64_t count = element_count(view.shape);
  const size_t item_size = traits(view.dtype).size;
  archive.begin("tensor/data/0", static_cast<uint64_t>(count) * item_size);
  for_each_chunk(view, [&](std::string_view bytes) { archive.append(bytes); });
  archive.end();

  archive.add("tensor/version", "3\n");
  archive.finish();
  file.commit();
}

StoredTensors list_pt(const InputFile& file) {
  const ZipReader archive(file);
  const std::string order = archive.root() + "byteorder";
  if (archive.contains(order) && archive.read(order, kMostPickleBytes) != "little") {
    fail("big-endian tensors are not supported");
  }
  const Pickle pickle(archive.read(archive.root() + "data.pkl", kMostPickleBytes));
  return TensorSearch(archive).run(pickle.root());
}

}  // namespace tensorprobe
