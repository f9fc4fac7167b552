#include "tensorprobe/tensor/pt_file.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/pickle.h"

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
    fail("the file does not hold one plain tensor");
  }
  return *parent.items[index];
}

Shape read_shape(const PickleNode& tuple) {
  Shape shape;
  for (size_t axis = 0; axis < tuple.items.size(); ++axis) {
    shape.push_back(item(tuple, axis, Kind::kInteger).integer);
  }
  return shape;
}

struct Description {
  View view;
  std::string storage_key;
  int64_t storage_offset = 0;
};

Description describe(const PickleNode& root) {
  if (root.kind != Kind::kCall) fail("the file does not hold one plain tensor");
  const PickleNode* call = &root;
  if (item(root, 0, Kind::kGlobal).text == "torch._utils._rebuild_parameter") {
    call = &item(item(root, 1, Kind::kTuple), 0, Kind::kCall);
  }
  const std::string& function = item(*call, 0, Kind::kGlobal).text;
  const bool typed = function == "torch._utils._rebuild_tensor_v2";
  if (!typed && function != "torch._utils._rebuild_tensor_v3") {
    fail("the file holds a call of {} and not a plain tensor; it was not run", function);
  }
  const PickleNode& arguments = item(*call, 1, Kind::kTuple);
  const size_t metadata = typed ? 6 : 7;
  if (arguments.items.size() > metadata && arguments.items[metadata]->kind == Kind::kFilled) {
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
  return {{nullptr, *dtype, read_shape(item(arguments, 2, Kind::kTuple)),
           read_shape(item(arguments, 3, Kind::kTuple))},
          item(storage, 2, Kind::kText).text,
          item(arguments, 1, Kind::kInteger).integer};
}

View locate(Description tensor, std::string_view storage) {
  View& view = tensor.view;
  if (view.shape.size() != view.strides.size()) fail("the shape and the strides do not match");
  if (element_count(view.shape) == 0) return view;
  const auto item_size = static_cast<int64_t>(traits(view.dtype).size);
  const int64_t stored = static_cast<int64_t>(storage.size()) / item_size;
  const Reach reached = reach(view.shape, view.strides);
  const int64_t offset = tensor.storage_offset;
  if (offset < 0 || offset + reached.lowest < 0 || reached.highest >= stored - offset) {
    fail("a tensor of shape {} does not fit its {} stored elements", shape_text(view.shape),
         stored);
  }
  view.data = reinterpret_cast<const std::byte*>(storage.data()) + offset * item_size;
  return view;
}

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

PtFile::PtFile(const Path& path) : file_(path) {
  try {
    ZipReader& archive = archive_.emplace(file_.bytes());
    const std::string root(archive.root());
    if (archive.contains(root + "byteorder") && archive.read(root + "byteorder") != "little") {
      fail("big-endian tensors are not supported");
    }
    const Description tensor = describe(Pickle(archive.read(root + "data.pkl")).root());
    view_ = locate(tensor, archive.read(root + "data/" + tensor.storage_key));
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace tensorprobe
