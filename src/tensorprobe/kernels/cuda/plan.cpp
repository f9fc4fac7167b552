#include "tensorprobe/kernels/cuda/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensorprobe::cuda {
namespace {

static_assert(kTileElements == kTileSize && kTileThreads == kTileRows && kWarpSize == kBuckets);

// A thread counts in 32 bits.
constexpr U64 kMostElements = U64{1} << 38;
// The kernel walks over the gaps of a shard too.
constexpr U64 kMostSpanPerElement = 1024;
constexpr U64 kCheapSpan = U64{1} << 24;

constexpr auto kRowOfRank = [] {
  std::array<U8, kTileRows> rows{};
  for (size_t row = 0; row < kTileRows; ++row) {
    rows[row - row % kBuckets + kRowScrambles[row].mask] = static_cast<U8>(row);
  }
  return rows;
}();

// Granlund and Montgomery's division by multiplication, which is exact for dividends under 2^63.
void set_divisor(Axis& axis) {
  __extension__ using U128 = unsigned __int128;
  axis.shift = static_cast<U32>(std::bit_width(axis.step - 1));
  const U64 excess = (U64{1} << axis.shift) - axis.step;
  axis.magic = static_cast<U64>((U128{excess} << 64) / axis.step) + 1;
}

bool lies_within(const Shape& shape, const Placement& placement) {
  const auto& [whole, offset] = placement;
  if (whole.size() != shape.size() || offset.size() != shape.size()) return false;
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (offset[axis] < 0 || whole[axis] < shape[axis] || offset[axis] > whole[axis] - shape[axis] ||
        __builtin_mul_overflow(count, whole[axis], &count)) {
      return false;
    }
  }
  return count < int64_t{1} << 62;
}

// Neighbouring axes that are one run, both in memory and in the whole tensor, become one.
bool set_axes(Job& job, const View& view, const std::optional<Placement>& placement) {
  const U64 size = traits(view.dtype).size;
  std::array<Axis, kMostAxes + 1> axes;  // The innermost first.
  size_t count = 1;
  axes[0] = {.step = 1, .extent = 1, .stride = size};
  U64 step = 1;
  job.span = 1;
  for (size_t at = view.shape.size(); at-- > 0;) {
    const Axis axis{.step = step,
                    .extent = static_cast<U64>(view.shape[at]),
                    .stride = static_cast<U64>(view.strides[at]) * size};
    if (placement) job.first += static_cast<U64>(placement->offset[at]) * step;
    job.span += (axis.extent - 1) * step;
    step *= placement ? static_cast<U64>(placement->global_shape[at]) : axis.extent;
    if (axis.extent == 1) continue;
    Axis& inner = axes[count - 1];
    if (axis.step == 1) {
      inner = axis;
    } else if (axis.step == inner.step * inner.extent &&
               axis.stride == inner.stride * inner.extent) {
      inner.extent *= axis.extent;
    } else if (count < axes.size()) {
      axes[count++] = axis;
    } else {
      return false;
    }
  }
  job.row_extent = axes[0].extent;
  job.row_stride = axes[0].stride;
  job.axis_count = static_cast<U32>(count - 1);
  std::reverse_copy(axes.begin() + 1, axes.begin() + count, job.axes);
  return true;
}

Number extreme_of(U64 key, DType dtype) {
  if (dtype == DType::kUInt64) return uint64_t{key};
  if (dtype == DType::kInt64) return static_cast<int64_t>(key ^ kTopBit);
  return std::bit_cast<double>((key & kTopBit) != 0 ? key ^ kTopBit : ~key);
}

}  // namespace

std::string_view format_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case kFloat64:
      return "Float64";
    case kFloat32:
      return "Float32";
    case kFloat16:
      return "Float16";
    case kBFloat16:
      return "BFloat16";
    case kInt16:
      return "Int16";
    case kInt32:
      return "Int32";
    case kInt64:
      return "Int64";
    case kUInt16:
      return "UInt16";
    case kUInt32:
      return "UInt32";
    case kUInt64:
      return "UInt64";
    default:
      return traits(dtype).size == 1 ? "Byte" : "";
  }
}

std::optional<Job> plan_job(const View& view, const std::optional<Placement>& placement) {
  const auto count = static_cast<U64>(element_count(view.shape));
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  const size_t size = traits(view.dtype).size;
  if (format_of(view.dtype).empty() || count == 0 || count > kMostElements || address % size != 0 ||
      (placement && !lies_within(view.shape, *placement))) {
    return std::nullopt;
  }
  Job job{.data = reinterpret_cast<const U8*>(view.data), .masked_scale = masked_scale(view.dtype)};
  if (!set_axes(job, view, placement)) return std::nullopt;
  if (job.span > std::max(kCheapSpan, count * kMostSpanPerElement)) return std::nullopt;

  U64 starts = job.first;
  for (Axis& axis : std::span(job.axes, job.axis_count)) {
    set_divisor(axis);
    starts |= axis.step;
  }
  job.has_aligned_rows = starts % 8 == 0;
  job.is_packed = starts % 8 == 0 && job.axis_count == 0 && job.row_stride == size &&
                  address % (size == 1 ? 8 : 16) == 0;
  std::memcpy(job.row_of_rank, kRowOfRank.data(), kRowOfRank.size());
  return job;
}

Grid grid_for(const Job& job, unsigned most_blocks) {
  constexpr U64 kBlockTiles = kBlockThreads / kTileThreads;
  const U64 tiles = (job.first + job.span - 1) / kTileElements - job.first / kTileElements + 1;
  return {static_cast<unsigned>(std::min<U64>((tiles - 1) / kBlockTiles + 1, most_blocks)),
          static_cast<unsigned>(std::min(tiles, kBlockTiles)) * kTileThreads};
}

Summary summary_of_result(const Result& result, DType dtype, int64_t count) {
  const auto real = [&](size_t word) { return std::bit_cast<double>(result[word]); };
  const auto field = [&](Field name) { return real(kFieldsAt + name); };
  // Beside any square that is not tiny, those that are may vanish.
  const bool is_tiny = field(kKeptSquares) == 0;
  const double tiny_part = field(kTinySquares) / kTinyScale / kTinyScale;
  std::array<Number, kPieceSize> piece{
      extreme_of(result[kFieldsAt + kMaxKey], dtype),
      extreme_of(~result[kFieldsAt + kMinKeyInverted], dtype),
      field(kNaNCount),
      field(kInfCount),
      field(kLeftOutCount),
      field(kKeptSum),
      is_tiny ? 1 / kTinyScale : 1,
      is_tiny ? field(kTinySquares) : field(kKeptSquares) + tiny_part,
      field(kMaskedSum),
      field(kMaskedSquares)};
  static_assert(kSketchAt == 0 && kPositionsAt == kBuckets);
  for (size_t word = 0; word < 2 * kBuckets; ++word) {
    piece[static_cast<size_t>(PieceField::kCount) + word] = real(word);
  }
  Summary summary = summary_of_pieces(piece, dtype, count);
  summary.xor_sum = result[kFieldsAt + kXorSum];
  return summary;
}

}  // namespace tensorprobe::cuda
