// The kernels and tensor files by themselves, and the tables from which a device makes sketches.

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "areas.h"
#include "python_view.h"
#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/kernels/instruction_sets.h"
#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/pt_file.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

nb::tuple read_pt(const Path& path) {
  const TensorFile file(path);
  TensorReader stored(file, file.only());
  const View& view = stored.view();
  const int64_t count = element_count(view.shape);
  ElementReader reader(view);
  const nb::bytes bytes(reader.read(0, count),
                        static_cast<size_t>(count) * traits(view.dtype).size);
  return nb::make_tuple(traits(view.dtype).name, view.shape, bytes);
}

void bind_summary(nb::module_& module) {
  nb::class_<Summary>(module, "Summary")
      .def_ro("count", &Summary::count)
      .def_ro("max", &Summary::max)
      .def_ro("min", &Summary::min)
      .def_ro("mean", &Summary::mean)
      .def_ro("norm", &Summary::norm)
      .def_ro("nan_count", &Summary::nan_count)
      .def_ro("inf_count", &Summary::inf_count)
      .def_ro("masked_count", &Summary::masked_count)
      .def_ro("sketch", &Summary::sketch)
      .def_ro("kept_norm", &Summary::kept_norm)
      .def_ro("positions", &Summary::positions)
      .def_ro("crc", &Summary::crc)
      .def_ro("xor_sum", &Summary::xor_sum);
  module.def(
      "summarize",
      [](const RawView& view, bool checksum, int threads,
         const std::optional<std::pair<Shape, Shape>>& shard) {
        SummaryOptions options{.checksum = checksum, .threads = threads, .xor_sum = checksum};
        if (shard) options.placement = {shard->first, shard->second};
        return summarize(to_view(view), options);
      },
      "view"_a, nb::kw_only(), "checksum"_a = false, "threads"_a = 1, "shard"_a = nb::none());
}

// For each scramble and each position: the entry that goes there, and by entry, its sign.
template <typename Get>
std::pair<nb::bytearray, nb::bytearray> scramble_tables(size_t count, Get scramble_of) {
  std::string sources;
  std::string signs;
  for (size_t index = 0; index < count; ++index) {
    const Scramble scramble = scramble_of(index);
    for (size_t entry = 0; entry < kBuckets; ++entry) {
      sources += static_cast<char>(entry ^ scramble.mask);
      signs += static_cast<char>(static_cast<int8_t>(scramble.sign(entry)));
    }
  }
  return {nb::bytearray(sources.data(), sources.size()), nb::bytearray(signs.data(), signs.size())};
}

void bind_sketch_tables(nb::module_& module) {
  module.def("row_tables", [] {
    return scramble_tables(kTileRows, [](size_t row) { return kRowScrambles[row]; });
  });
  module.def("tile_tables", [](uint64_t first, size_t count) {
    return scramble_tables(count, [&](size_t tile) { return tile_scramble(first + tile); });
  });
  module.def("mask_limits", [](std::string_view name) {
    const DType dtype = parse_dtype(name).value();
    return std::tuple(mask_limits(dtype).low, mask_limits(dtype).high, masked_scale(dtype));
  });
}

void bind_difference(nb::module_& module) {
  nb::class_<Difference>(module, "Difference")
      .def_ro("count", &Difference::count)
      .def_ro("unequal", &Difference::unequal)
      .def_ro("nonfinite_mismatches", &Difference::nonfinite_mismatches)
      .def_ro("cosine", &Difference::cosine)
      .def_ro("distance", &Difference::distance)
      .def_ro("max_absolute_error", &Difference::max_absolute_error)
      .def_ro("max_relative_error", &Difference::max_relative_error)
      .def_ro("within_one_thousandth", &Difference::within_one_thousandth)
      .def_ro("within_five_thousandths", &Difference::within_five_thousandths)
      .def_ro("kept_distance", &Difference::kept_distance)
      .def_ro("kept_target_norm", &Difference::kept_target_norm)
      .def_ro("kept_golden_norm", &Difference::kept_golden_norm)
      .def_ro("left_out_mismatches", &Difference::left_out_mismatches);
  module.def("difference", [](const RawView& target, const RawView& golden) {
    return difference(to_view(target), to_view(golden));
  });
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_summary(module);
  bind_sketch_tables(module);
  bind_difference(module);
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("read_pt", read_pt);
  module.def("write_pt",
             [](const Path& path, const RawView& view) { write_pt(path, to_view(view)); });
}

}  // namespace tensorprobe::bindings
