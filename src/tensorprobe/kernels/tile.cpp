#include "tensorprobe/kernels/tile.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensorprobe/kernels/tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef TENSORPROBE_TILE_PLAN
#define TENSORPROBE_TILE_PLAN
namespace tensorprobe {
namespace {

// A row is four octets. XOR with a mask's two high bits moves whole octets, which costs nothing but
// an address. XOR with its three low bits permutes lanes, so rows are summed apart by those bits,
// and the eight sums are permuted once, at the end of the tile. Taking the rows by those bits
// would keep the sums in registers, but reads memory out of order, and so more slowly.
constexpr size_t kOctet = 8;
// Sums of this many rows are added to the tile's, which keeps their rounding errors small.
constexpr size_t kRowsPerRun = 16;

template <typename T>
struct TilePlan {
  alignas(64) std::array<T, kTileSize> signs;
  alignas(
      64) std::array<T, kTileSize> paired_signs;  // After neighbouring octets have been swapped.
  std::array<uint8_t, kTileSize / kOctet> slots;  // Where among the eight sums each octet goes.
  alignas(64) std::array<std::array<hwy::MakeSigned<T>, kOctet>, kOctet> lane_permutations;
  alignas(64) std::array<std::array<int32_t, 2 * kOctet>, 2> octet_orders;  // As is, and swapped.

  TilePlan() {
    for (size_t row = 0; row < kTileRows; ++row) {
      const Scramble scramble = kRowScrambles[row];
      const size_t low = scramble.mask % kOctet;
      for (size_t lane = 0; lane < kBuckets; ++lane) {
        const size_t at = row * kBuckets + lane;
        signs[at] = static_cast<T>(scramble.sign(lane));
        paired_signs[at ^ (scramble.mask & kOctet)] = signs[at];
        slots[at / kOctet] =
            static_cast<uint8_t>(low * kBuckets + (lane ^ scramble.mask) / kOctet * kOctet);
      }
    }
    for (size_t lane = 0; lane < 2 * kOctet; ++lane) {
      octet_orders[0][lane] = static_cast<int32_t>(lane);
      octet_orders[1][lane] = static_cast<int32_t>(lane ^ kOctet);
    }
    for (size_t mask = 0; mask < kOctet; ++mask) {
      for (size_t lane = 0; lane < kOctet; ++lane) {
        lane_permutations[mask][lane] = static_cast<hwy::MakeSigned<T>>(lane ^ mask);
      }
    }
  }
};

// Each row asks for a row's worth of what is to come, from several pages in turn. The streams are
// staggered so that they do not all meet a new page at once. That is a third faster than leaving it
// to the processor.
template <typename Stored>
constexpr auto kPrefetchOffsets = [] {
  constexpr size_t kPage = 4096 / sizeof(Stored);
  constexpr size_t kStreams = kTileSize / kPage;
  std::array<uint16_t, kTileRows> offsets{};
  for (size_t row = 0; row < kTileRows; ++row) {
    const size_t stream = row % kStreams;
    const size_t ahead = row / kStreams * kBuckets + stream * (kPage / kStreams);
    offsets[row] =
        static_cast<uint16_t>(ahead / kPage * kTileSize + stream * kPage + ahead % kPage);
  }
  return offsets;
}();

template <typename T>
const TilePlan<T>& tile_plan() {
  static const TilePlan<T> plan;
  return plan;
}

}  // namespace
}  // namespace tensorprobe
#endif

HWY_BEFORE_NAMESPACE();
namespace tensorprobe::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename D, typename Stored>
HWY_INLINE hn::Vec<D> load(D d, const Stored* from) {
  if constexpr (hwy::IsSame<Stored, uint16_t>()) {
    const hn::RebindToUnsigned<D> wide;
    const auto bits = hn::PromoteTo(wide, hn::LoadU(hn::Rebind<uint16_t, D>(), from));
    return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  } else {
    return hn::LoadU(d, from);
  }
}

// Eight lanes of each running result, whatever the vector width.
template <typename T>
struct Octets {
  alignas(64) std::array<T, kOctet * kBuckets> by_low_bits{};
  alignas(64) std::array<T, kOctet> sum{};
  alignas(64) std::array<T, kOctet> squares{};
  alignas(64) std::array<T, kOctet> max;
  alignas(64) std::array<T, kOctet> min;
};

template <typename D>
HWY_INLINE void add_to(D d, hn::TFromD<D>* total, hn::Vec<D> value) {
  hn::Store(hn::Add(hn::Load(d, total), value), d, total);
}

template <typename Stored>
HWY_INLINE void prefetch_row(const Stored* upcoming, size_t row) {
  for (size_t at = 0; at < kBuckets; at += 64 / sizeof(Stored)) {
    __builtin_prefetch(upcoming + kPrefetchOffsets<Stored>[row] + at, 0,
                       HWY_MAX_BYTES == 64 ? 3 : 2);
  }
}

// Takes in one vector's worth of lanes, starting at `lane`, of every octet of the tile.
template <typename D, typename Stored, typename T = hn::TFromD<D>>
HWY_INLINE void sum_lanes(D d, const Stored* tile, const Stored* upcoming, size_t lane,
                          Octets<T>& out) {
  using V = hn::Vec<D>;
  const TilePlan<T>& plan = tile_plan<T>();
  V max = load(d, tile + lane);
  V min = max;
  T* HWY_RESTRICT by_low_bits = out.by_low_bits.data() + lane;
  for (size_t run = 0; run < kTileRows; run += kRowsPerRun) {
    V even_sum = hn::Zero(d);
    V odd_sum = even_sum;
    V squares0 = even_sum, squares1 = even_sum, squares2 = even_sum, squares3 = even_sum;
#pragma GCC unroll 4
    for (size_t offset = 0; offset < kRowsPerRun; ++offset) {
      const size_t row = run + offset;
      prefetch_row(upcoming, row);
      const auto add_octet = [&](size_t octet, V& squares) HWY_ATTR {
        const size_t at = row * kBuckets + octet * kOctet;
        const V values = load(d, tile + at + lane);
        T* total = by_low_bits + plan.slots[at / kOctet];
        const V signs = hn::Load(d, plan.signs.data() + at + lane);
        hn::Store(hn::MulAdd(values, signs, hn::Load(d, total)), d, total);
        squares = hn::MulAdd(values, values, squares);
        return values;
      };
      const auto add_pair = [&](V a, V b, V& sum) HWY_ATTR {
        sum = hn::Add(sum, hn::Add(a, b));
        max = hn::Max(max, hn::Max(a, b));
        min = hn::Min(min, hn::Min(a, b));
      };
      add_pair(add_octet(0, squares0), add_octet(2, squares2), even_sum);
      add_pair(add_octet(1, squares1), add_octet(3, squares3), odd_sum);
    }
    add_to(d, out.sum.data() + lane, hn::Add(even_sum, odd_sum));
    add_to(d, out.squares.data() + lane,
           hn::Add(hn::Add(squares0, squares2), hn::Add(squares1, squares3)));
  }
  hn::Store(max, d, out.max.data() + lane);
  hn::Store(min, d, out.min.data() + lane);
}

#if HWY_MAX_BYTES == 64 && !HWY_HAVE_SCALABLE
// The same with two octets to a vector. Every sum takes its terms in the same order.
template <typename Stored>
HWY_INLINE void sum_octet_pairs(const Stored* tile, const Stored* upcoming, Octets<float>& out) {
  constexpr size_t kPair = 2 * kOctet;
  const hn::FixedTag<float, kPair> d;
  const hn::Half<decltype(d)> half;
  using V = hn::Vec<decltype(d)>;
  const TilePlan<float>& plan = tile_plan<float>();
  const auto upper = [&](V value) HWY_ATTR { return hn::UpperHalf(half, value); };
  V max = load(d, tile);
  V min = max;
  for (size_t run = 0; run < kTileRows; run += kRowsPerRun) {
    V sum = hn::Zero(d);
    V squares0 = sum, squares1 = sum;
#pragma GCC unroll 4
    for (size_t offset = 0; offset < kRowsPerRun; ++offset) {
      const size_t row = run + offset;
      prefetch_row(upcoming, row);
      const size_t slot = plan.slots[row * (kBuckets / kOctet)];
      const auto order = hn::SetTableIndices(d, plan.octet_orders[slot / kOctet % 2].data());
      const auto add_pair = [&](size_t lane, V& squares) HWY_ATTR {
        const V values = load(d, tile + row * kBuckets + lane);
        const V signs = hn::Load(d, plan.paired_signs.data() + row * kBuckets + lane);
        float* total = out.by_low_bits.data() + ((slot & ~kOctet) ^ lane);
        hn::Store(hn::MulAdd(hn::TableLookupLanes(values, order), signs, hn::Load(d, total)), d,
                  total);
        squares = hn::MulAdd(values, values, squares);
        return values;
      };
      const V a = add_pair(0, squares0);
      const V b = add_pair(kPair, squares1);
      sum = hn::Add(sum, hn::Add(a, b));
      max = hn::Max(max, hn::Max(a, b));
      min = hn::Min(min, hn::Min(a, b));
    }
    const V squares = hn::Add(squares0, squares1);
    add_to(half, out.sum.data(), hn::Add(hn::LowerHalf(sum), upper(sum)));
    add_to(half, out.squares.data(), hn::Add(hn::LowerHalf(squares), upper(squares)));
  }
  hn::Store(hn::Max(hn::LowerHalf(max), upper(max)), half, out.max.data());
  hn::Store(hn::Min(hn::LowerHalf(min), upper(min)), half, out.min.data());
}
#endif

template <typename D, typename Stored, typename T = hn::TFromD<D>>
HWY_INLINE void sum_octets(D d, const Stored* tile, const Stored* upcoming, Octets<T>& out) {
#if HWY_MAX_BYTES == 64 && !HWY_HAVE_SCALABLE
  if constexpr (hwy::IsSame<T, float>()) return sum_octet_pairs(tile, upcoming, out);
#endif
  for (size_t lane = 0; lane < kOctet; lane += hn::Lanes(d))
    sum_lanes(d, tile, upcoming, lane, out);
}

template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE void fold_partial_sums(D d, const Octets<T>& octets, Sketch& partial_sums) {
  const size_t width = hn::Lanes(d);
  alignas(64) std::array<T, kBuckets> folded{};
  for (size_t low = 0; low < kOctet; ++low) {
    const auto order = hn::SetTableIndices(d, tile_plan<T>().lane_permutations[low % width].data());
    for (size_t at = 0; at < kBuckets; at += width) {
      const auto sums = hn::Load(d, octets.by_low_bits.data() + low * kBuckets + at);
      add_to(d, folded.data() + (at ^ (low - low % width)), hn::TableLookupLanes(sums, order));
    }
  }
  std::copy(folded.begin(), folded.end(), partial_sums.begin());
}

template <typename T, typename Stored>
HWY_NOINLINE void sum_tile_of(const void* tile, const void* upcoming, TileSums& sums) {
  const hn::CappedTag<T, kOctet> d;
  Octets<T> octets;
  sum_octets(d, static_cast<const Stored*>(tile), static_cast<const Stored*>(upcoming), octets);
  sums.max = octets.max[0];
  sums.min = octets.min[0];
  sums.sum = sums.squares = 0;
  for (size_t lane = 0; lane < kOctet; ++lane) {
    sums.max = std::max<double>(sums.max, octets.max[lane]);
    sums.min = std::min<double>(sums.min, octets.min[lane]);
    sums.sum += octets.sum[lane];
    sums.squares += octets.squares[lane];
  }
  fold_partial_sums(d, octets, sums.partial_sums);
}

void sum_any_tile(DType dtype, const void* tile, const void* upcoming, TileSums& sums) {
  if (dtype == DType::kFloat64) return sum_tile_of<double, double>(tile, upcoming, sums);
  if (dtype == DType::kFloat32) return sum_tile_of<float, float>(tile, upcoming, sums);
  sum_tile_of<float, uint16_t>(tile, upcoming, sums);
}

// Calls loop(tag, begin, end) for the whole vectors in a range, and again for what remains.
template <typename T, typename Loop>
HWY_INLINE void with_remainder(size_t count, Loop loop) {
  const hn::ScalableTag<T> wide;
  const size_t whole = count - count % hn::Lanes(wide);
  loop(wide, size_t{0}, whole);
  loop(hn::CappedTag<T, 1>(), whole, count);
}

template <typename T>
Extremes find_extremes_of(const T* values, size_t count) {
  Extremes found{values[0], values[0], false};
  with_remainder<T>(count, [&](auto d, size_t begin, size_t end) HWY_ATTR {
    auto max = hn::Set(d, values[0]);
    auto min = max;
    auto is_nan = hn::IsNaN(max);
    for (size_t at = begin; at < end; at += hn::Lanes(d)) {
      const auto value = hn::LoadU(d, values + at);
      max = hn::Max(max, value);
      min = hn::Min(min, value);
      is_nan = hn::Or(is_nan, hn::IsNaN(value));
    }
    found.max = std::max<double>(found.max, hn::GetLane(hn::MaxOfLanes(d, max)));
    found.min = std::min<double>(found.min, hn::GetLane(hn::MinOfLanes(d, min)));
    found.has_nan = found.has_nan || !hn::AllFalse(d, is_nan);
  });
  return found;
}

template <typename T>
LeftOutCounts split_of(const Split<T>& split, size_t count, MaskLimits limits) {
  LeftOutCounts counts;
  with_remainder<T>(count, [&](auto d, size_t begin, size_t end) HWY_ATTR {
    const auto constant = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<T>(value)); };
    for (size_t at = begin; at < end; at += hn::Lanes(d)) {
      const auto value = hn::LoadU(d, split.values + at);
      const auto is_nan = hn::IsNaN(value);
      const auto is_inf = hn::IsInf(value);
      const auto is_low = hn::Le(value, constant(limits.low));
      const auto is_beyond = hn::Or(is_low, hn::Ge(value, constant(limits.high)));
      const auto is_masked = hn::AndNot(is_inf, is_beyond);
      const auto side = hn::IfThenElse(is_low, constant(-1), constant(1));
      hn::StoreU(hn::IfThenZeroElse(hn::Or(is_nan, is_beyond), value), d, split.values + at);
      hn::StoreU(hn::IfThenElse(is_nan, constant(kNaNCode), hn::IfThenElseZero(is_beyond, side)), d,
                 split.codes + at);
      hn::StoreU(hn::IfThenElseZero(is_masked, hn::Mul(value, hn::Set(d, split.scale))), d,
                 split.masked + at);
      counts.nan += static_cast<int64_t>(hn::CountTrue(d, is_nan));
      counts.inf += static_cast<int64_t>(hn::CountTrue(d, is_inf));
      counts.masked += static_cast<int64_t>(hn::CountTrue(d, is_masked));
    }
  });
  return counts;
}

Extremes float_extremes(const float* values, size_t count) {
  return find_extremes_of(values, count);
}
Extremes double_extremes(const double* values, size_t count) {
  return find_extremes_of(values, count);
}
LeftOutCounts split_floats(const Split<float>& split, size_t count, MaskLimits limits) {
  return split_of(split, count, limits);
}
LeftOutCounts split_doubles(const Split<double>& split, size_t count, MaskLimits limits) {
  return split_of(split, count, limits);
}

}  // namespace tensorprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorprobe {

HWY_EXPORT(sum_any_tile);
HWY_EXPORT(float_extremes);
HWY_EXPORT(double_extremes);
HWY_EXPORT(split_floats);
HWY_EXPORT(split_doubles);

void sum_tile(DType dtype, const void* tile, const void* upcoming, TileSums& sums) {
  HWY_DYNAMIC_DISPATCH(sum_any_tile)(dtype, tile, upcoming, sums);
}
Extremes find_extremes(const float* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(float_extremes)(values, count);
}
Extremes find_extremes(const double* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(double_extremes)(values, count);
}
LeftOutCounts split_left_out(const Split<float>& split, size_t count, MaskLimits limits) {
  return HWY_DYNAMIC_DISPATCH(split_floats)(split, count, limits);
}
LeftOutCounts split_left_out(const Split<double>& split, size_t count, MaskLimits limits) {
  return HWY_DYNAMIC_DISPATCH(split_doubles)(split, count, limits);
}

}  // namespace tensorprobe
#endif
