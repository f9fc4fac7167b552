#pragma once

// Ascend's tiled layouts: NC1HWC0, FRACTAL_Z and FRACTAL_NZ.

#include <optional>
#include <string>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// Index i of an axis is at (i / tile) * tile_stride + (i % tile) * stride, in elements.
struct TiledAxis {
  int64_t extent;
  int64_t stride;
  int64_t tile = INT64_MAX;
  int64_t tile_stride = 0;
};

struct Tiling {
  std::vector<TiledAxis> axes;  // Those of the original tensor.
  int64_t stored_count;
};

// Nothing if the format's number is not that of a tiled one, or the shapes do not fit it.
std::optional<Tiling> find_tiling(uint64_t format, const Shape& stored, const Shape& original);

// The original tensor, in row-major order.
std::string untile(const Tiling& tiling, std::string_view stored, size_t item_size);

}  // namespace tensorprobe
