#include "tensorprobe/tensor/ascend_tiles.h"

#include <array>
#include <span>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

using Axes = std::vector<TiledAxis>;

constexpr uint64_t kNC1HWC0 = 3;
constexpr uint64_t kFractalZ = 4;
constexpr uint64_t kFractalNZ = 29;

// Where N, C, H and W are among the original's axes. The file does not say, so each is tried.
using Order = std::array<size_t, 4>;
constexpr Order kNCHW{0, 1, 2, 3};
constexpr Order kNHWC{0, 3, 1, 2};
constexpr Order kHWCN{3, 2, 0, 1};

int64_t tiles(int64_t extent, int64_t tile) { return (extent - 1) / tile + 1; }

Axes in_order(const Order& order, const std::array<TiledAxis, 4>& nchw) {
  Axes axes(4);
  for (size_t axis = 0; axis < 4; ++axis) axes[order[axis]] = nchw[axis];
  return axes;
}

// [N, C1, H, W, C0].
Axes of_images(const Shape& stored, const Shape& original, const Order& order) {
  if (stored.size() != 5 || original.size() != 4) return {};
  const auto [n, c, h, w] =
      std::array{original[order[0]], original[order[1]], original[order[2]], original[order[3]]};
  if (stored != Shape{n, tiles(c, stored[4]), h, w, stored[4]}) return {};
  const Shape step = row_major_strides(stored);
  return in_order(order, {{{n, step[0]}, {c, 1, stored[4], step[1]}, {h, step[2]}, {w, step[3]}}});
}

// [C1 * H * W, N1, N0, C0].
Axes of_filters(const Shape& stored, const Shape& original, const Order& order) {
  if (stored.size() != 4 || original.size() != 4) return {};
  const auto [n, c, h, w] =
      std::array{original[order[0]], original[order[1]], original[order[2]], original[order[3]]};
  if (stored[0] != tiles(c, stored[3]) * h * w || stored[1] != tiles(n, stored[2])) return {};
  const Shape step = row_major_strides(stored);
  return in_order(
      order, {{{n, step[2]}, {c, 1, stored[3], h * w * step[0]}, {h, w * step[0]}, {w, step[0]}}});
}

// [..., N1, M1, M0, N0], of matrices with M rows and N columns.
Axes of_matrices(const Shape& stored, const Shape& original) {
  if (original.size() < 2 || stored.size() != original.size() + 2) return {};
  const size_t at = original.size() - 2;
  const Shape step = row_major_strides(stored);
  Axes axes;
  for (size_t axis = 0; axis < at; ++axis) {
    if (stored[axis] != original[axis]) return {};
    axes.push_back({original[axis], step[axis]});
  }
  if (stored[at] != tiles(original[at + 1], stored[at + 3]) ||
      stored[at + 1] != tiles(original[at], stored[at + 2])) {
    return {};
  }
  axes.push_back({original[at], step[at + 2]});
  axes.push_back({original[at + 1], 1, stored[at + 3], step[at]});
  return axes;
}

void gather(std::span<const TiledAxis> axes, std::string_view stored, size_t item_size,
            std::string& out) {
  if (axes.empty()) {
    out += stored.substr(0, item_size);
    return;
  }
  const TiledAxis& axis = axes[0];
  for (int64_t index = 0; index < axis.extent; ++index) {
    const int64_t offset = index / axis.tile * axis.tile_stride + index % axis.tile * axis.stride;
    gather(axes.subspan(1), stored.substr(static_cast<size_t>(offset) * item_size), item_size, out);
  }
}

}  // namespace

std::optional<Tiling> find_tiling(uint64_t format, const Shape& stored, const Shape& original) {
  if (element_count(stored) == 0 || element_count(original) == 0) return std::nullopt;
  Axes axes;
  if (format == kFractalNZ) axes = of_matrices(stored, original);
  for (const Order& order : {kNCHW, kNHWC, kHWCN}) {
    if (axes.empty() && format == kNC1HWC0) axes = of_images(stored, original, order);
    if (axes.empty() && format == kFractalZ) axes = of_filters(stored, original, order);
  }
  if (axes.empty()) return std::nullopt;
  return Tiling{std::move(axes), element_count(stored)};
}

std::string untile(const Tiling& tiling, std::string_view stored, size_t item_size) {
  if (stored.size() / item_size < static_cast<uint64_t>(tiling.stored_count)) {
    fail("a tiled tensor has fewer bytes than its shape needs");
  }
  std::string out;
  gather(tiling.axes, stored, item_size, out);
  return out;
}

}  // namespace tensorprobe
