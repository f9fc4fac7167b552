#include "tensorprobe/tensor/pt_file.h"

#include <limits>

#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/pt_search.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {
namespace {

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
  const std::string_view storage = storage_class(dtype);
  const bool typed = !storage.empty();
  const int64_t unit = typed ? 1 : static_cast<int64_t>(traits(dtype).size);

  std::string out = "\x80\x02";
  out += pickled_global("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  out += "((" + pickled_text("storage");
  out +=
      typed ? pickled_global("torch", storage) : pickled_global("torch.storage", "UntypedStorage");
  out += pickled_text("0") + pickled_text("cpu") + pickled_integer(element_count(shape) * unit);
  out += "tQ" + pickled_integer(0) + pickled_shape(shape) + pickled_shape(row_major_strides(shape));
  out += "\x89" + pickled_global("collections", "OrderedDict") + ")R";  // No gradient, no hooks.
  if (!typed) out += pickled_global("torch", traits(dtype).name);
  return out + "tR.";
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

StoredTensors list_pt(const InputFile& file) {
  const PtArchive archive(file);
  PtContents contents = search_pt(archive, Objects::kClosed);
  if (contents.entries.empty()) contents.refuse_as_empty();
  StoredTensors tensors;
  for (PtEntry& entry : contents.entries) {
    if (!entry.refusal.empty()) throw Error(entry.refusal);
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

}  // namespace tensorprobe
