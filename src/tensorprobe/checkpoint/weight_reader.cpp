#include "tensorprobe/checkpoint/weight_reader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tensorprobe/base/error.h"
#include "tensorprobe/tensor/storage_crc.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr int64_t kTileElements = int64_t{1} << 17;
constexpr int64_t kTileSide = 512;
constexpr size_t kMostOpenFiles = 16;
// A run is read with its gaps while at least one element in so many is wanted.
constexpr int64_t kSparsestRun = 4;

int64_t dot(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

// A piece as stretches of its storage, each of which takes one read.
struct Runs {
  int64_t length = 1;
  Shape counts;   // Along the axes that are not within a run, the slowest first.
  Shape steps;    // The storage's strides along those.
  Shape strides;  // Of the piece, once the runs lie one after another.
};

Runs runs_of(const Piece& piece) {
  const Shape& shape = piece.box.shape;
  std::vector<size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {}, [&](size_t axis) { return piece.strides[axis]; });
  Runs runs{.strides = piece.strides};
  auto axis = axes.begin();
  for (int64_t wanted = 1; axis != axes.end(); ++axis) {
    const int64_t length = runs.length + (shape[*axis] - 1) * piece.strides[*axis];
    wanted *= shape[*axis];
    if (length > kSparsestRun * wanted) break;
    runs.length = length;
  }
  for (int64_t stride = runs.length; axis != axes.end(); ++axis) {
    runs.counts.insert(runs.counts.begin(), shape[*axis]);
    runs.steps.insert(runs.steps.begin(), piece.strides[*axis]);
    runs.strides[*axis] = std::exchange(stride, stride * shape[*axis]);
  }
  return runs;
}

void copy_into(const Box& box, char* tile, const Box& part, const std::byte* elements,
               int64_t item_size) {
  const Shape strides = row_major_strides(box.shape);
  tile += (dot(part.origin, strides) - dot(box.origin, strides)) * item_size;
  Shape rows = part.shape;
  size_t axis = rows.size() - 1;
  int64_t row = std::exchange(rows[axis], 1) * item_size;
  for (; axis > 0 && part.shape[axis] == box.shape[axis]; --axis) {
    row *= std::exchange(rows[axis - 1], 1);
  }
  Shape index(rows.size());
  do {
    std::memcpy(tile + dot(index, strides) * item_size, elements, static_cast<size_t>(row));
    elements += row;
  } while (advance(index, rows));
}

std::optional<size_t> fastest_axis(const Weight& weight) {
  const Piece& piece = weight.pieces.front();
  for (size_t axis = 0; axis < weight.shape.size(); ++axis) {
    if (piece.strides[axis] == 1 && piece.box.shape[axis] > 1) return axis;
  }
  return std::nullopt;
}

// Long along the axis that is contiguous in each side's file, and then in row-major order.
Shape tile_shape(const Weight& target, const Weight& golden) {
  const Shape& shape = target.shape;
  Shape tile(shape.size(), 1);
  const auto grow = [&](size_t axis, int64_t most) {
    tile[axis] = std::min({shape[axis], most, kTileElements / (element_count(tile) / tile[axis])});
  };
  for (const std::optional<size_t> axis : {fastest_axis(target), fastest_axis(golden)}) {
    if (axis) grow(*axis, kTileSide);
  }
  for (size_t axis = shape.size(); axis-- > 0;) grow(axis, kTileElements);
  return tile;
}

}  // namespace

bool advance(Shape& index, const Shape& shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

View WeightReader::read(const Box& box) {
  const auto item_size = static_cast<int64_t>(traits(weight_.dtype).size);
  for (const Piece& piece : weight_.pieces) {
    const std::optional<Piece> part = piece.within(box);
    if (!part) continue;
    const std::byte* elements = read_piece(*part);
    if (part->box == box) return contiguous_view(elements, weight_.dtype, box.shape);
    tile_.resize(static_cast<size_t>(element_count(box.shape) * item_size));
    copy_into(box, tile_.data(), part->box, elements, item_size);
  }
  return contiguous_view(tile_.data(), weight_.dtype, box.shape);
}

const std::byte* WeightReader::read_piece(const Piece& piece) {
  const uint64_t item_size = traits(weight_.dtype).size;
  const Runs runs = runs_of(piece);
  const size_t run_bytes = static_cast<size_t>(runs.length) * item_size;
  runs_.resize(std::max(runs_.size(), static_cast<size_t>(element_count(runs.counts)) * run_bytes));
  char* out = runs_.data();
  Shape index(runs.counts.size());
  do {
    fetch(piece, static_cast<uint64_t>(piece.offset + dot(index, runs.steps)) * item_size,
          {out, run_bytes});
    out += run_bytes;
  } while (advance(index, runs.counts));
  const View view{reinterpret_cast<const std::byte*>(runs_.data()), weight_.dtype, piece.box.shape,
                  runs.strides};
  return elements_.emplace(view).read(0, element_count(view.shape));
}

void WeightReader::fetch(const Piece& piece, uint64_t position, std::span<char> out) {
  const Path* path = piece.file.get();
  if (files_.size() == kMostOpenFiles && !files_.contains(path)) files_.clear();
  const InputFile& file = files_.try_emplace(path, *path).first->second;
  try {
    if (piece.storage.deflated_size == 0) return file.read(piece.storage.position + position, out);
    std::string& bytes = inflated_[{path, piece.storage.position}];
    if (bytes.empty()) bytes = read_storage(file, piece.storage);
    bytes.copy(out.data(), out.size(), position);
  } catch (const Error& error) {
    fail("{}: {}: {}", path->string(), weight_.name, error.what());
  }
}

bool for_each_tile(const Weight& target, const Weight& golden, const TileVisitor& visit) {
  const Shape& shape = target.shape;
  if (element_count(shape) == 0) return true;
  const Shape tile = tile_shape(target, golden);
  Shape counts(shape.size());
  std::ranges::transform(shape, tile, counts.begin(),
                         [](int64_t extent, int64_t side) { return (extent - 1) / side + 1; });
  WeightReader targets(target);
  WeightReader goldens(golden);
  Shape index(shape.size());
  do {
    Box box{index, tile};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      box.origin[axis] *= tile[axis];
      box.shape[axis] = std::min(tile[axis], shape[axis] - box.origin[axis]);
    }
    if (!visit(box, targets.read(box), goldens.read(box))) return false;
  } while (advance(index, counts));
  return true;
}

void DamageCheck::operator()(const Weight& weight) {
  for (const Piece& piece : weight.pieces) {
    // What is inflated has been checked by then.
    if (piece.storage.crc == 0 || piece.storage.deflated_size > 0) continue;
    const std::pair key(piece.file.get(), piece.storage.position);
    const InputFile file(*piece.file);
    try {
      std::unique_lock lock(mutex_);
      if (!sums_.contains(key)) {
        lock.unlock();
        const uint32_t sum = crc_of(file, piece.storage);
        lock.lock();
        sums_[key] = sum;
      }
      check_crc(piece.storage, sums_[key]);
    } catch (const Error& error) {
      fail("{}: {}: {}", piece.file->string(), weight.name, error.what());
    }
  }
}

}  // namespace tensorprobe::checkpoint
