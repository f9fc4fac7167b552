#include "tensorprobe/kernels/cuda/self_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tensorprobe/kernels/decode.h"

namespace tensorprobe::cuda {
namespace {

constexpr int64_t kElements = 13 * kTileElements + 77;
static_assert(kElements * sizeof(double) <= kSelfCheckBytes);
constexpr int64_t kBlockTiles = kBlockThreads / kTileThreads;
constexpr unsigned kMostCheckedBlocks = 1024;
static_assert(8 * kBlockTiles * kMostCheckedBlocks <= kElements);

// Random bits make NaN, masks and values of every size; the plain ones are all near 1.
enum class Values : uint8_t { kPlain, kAnyBits, kAnyNumber };

struct Case {
  const char* name;
  Values values;
  int64_t start;
  Shape shape;
  Shape strides;
  std::optional<Placement> placement = std::nullopt;
  unsigned most_blocks = ~0U;
};

U64 plain_bits(DType dtype, uint64_t key) {
  const double value = random_signed(0, key);
  const auto single = std::bit_cast<uint32_t>(static_cast<float>(value));
  const U64 bits = random_bits(0, key);
  if (dtype == DType::kFloat64) return std::bit_cast<U64>(value);
  if (dtype == DType::kFloat32) return single;
  if (dtype == DType::kBFloat16) return single >> 16;
  if (dtype == DType::kFloat16) return (bits & 0x8FFF) | 0x3000;
  return traits(dtype).is_exact() ? bits : (bits & 0x0F) | 0x70;
}

void fill(std::byte* data, DType dtype, Values values, int64_t count) {
  const size_t size = traits(dtype).size;
  for (uint64_t key = 0; key < static_cast<uint64_t>(count); ++key, data += size) {
    U64 bits = values == Values::kPlain ? plain_bits(dtype, key) : random_bits(1, key);
    if (values == Values::kAnyBits && key % 997 == 0 && !traits(dtype).is_exact()) {
      bits = ~U64{0} << (-std::ilogb(traits(dtype).rounding_unit) - 1);  // -Inf, if it has one.
    }
    std::memcpy(data, &bits, size);
    if (values != Values::kAnyNumber || traits(dtype).is_exact()) continue;
    double value = 0;
    decode(dtype, data, 1, &value);
    if (!(std::abs(value) < 0x1p900)) std::memset(data, 0, size);
  }
}

// The first figure that differs, or null.
const char* disagreement(const Summary& found, const Summary& expected, DType dtype) {
  const double tolerance = sketches_in_float(dtype) ? 1e-5 : 1e-12;
  const auto is_near = [&](double a, double b, double size) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * size;
  };
  const auto is_same = [&](const Number& a, const Number& b) {
    return a == b || (std::isnan(to_double(a)) && std::isnan(to_double(b)));
  };
  const double root_mean_square = expected.norm / std::sqrt(static_cast<double>(expected.count));
  if (found.xor_sum != expected.xor_sum) return "checksum";
  if (found.nan_count != expected.nan_count) return "count of NaN";
  if (found.inf_count != expected.inf_count) return "count of Inf";
  if (found.masked_count != expected.masked_count) return "count of masked values";
  if (!is_same(found.max, expected.max)) return "max";
  if (!is_same(found.min, expected.min)) return "min";
  if (!is_near(found.mean, expected.mean, root_mean_square)) return "mean";
  if (!is_near(found.norm, expected.norm, expected.norm)) return "norm";
  if (!is_near(found.kept_norm, expected.kept_norm, expected.kept_norm)) return "kept norm";
  if (!is_near(sketch_distance(found.sketch, expected.sketch), 0, expected.kept_norm))
    return "sketch";
  return found.positions != expected.positions ? "sketch of positions" : nullptr;
}

}  // namespace

void check_against_cpu(Device& device, const LoadedKernel& loaded, DType dtype,
                       const Mapped& memory) {
  const int64_t far = int64_t{1} << 33;
  // A few elements in each tile of a whole grid, so that every block has a share in the result.
  const int64_t tiles = kBlockTiles * std::min(loaded.most_blocks, kMostCheckedBlocks);
  const Case cases[] = {
      {"a contiguous tensor", Values::kPlain, 0, {kElements}, {1}, std::nullopt, 2},
      {"a shard that spans all blocks",
       Values::kPlain,
       0,
       {tiles, 8},
       {8, 1},
       Placement{{tiles, kTileElements}, {0, 16}}},
      {"a scalar", Values::kPlain, 3, {}, {}},
      {"permuted rows", Values::kPlain, 0, {3, 50, 64}, {64, 192, 1}},
      {"a transposed shard",
       Values::kAnyNumber,
       1,
       {61, 35},
       {1, 61},
       Placement{{2 * far, 301}, {far, 7}}},
      {"unusual values", Values::kAnyBits, 0, {5000}, {1}},
  };
  const auto size = static_cast<int64_t>(traits(dtype).size);
  for (const Case& one : cases) {
    auto* const on_host = static_cast<std::byte*>(memory.on_host) + one.start * size;
    fill(on_host, dtype, one.values, reach(one.shape, one.strides).highest + 1);
    View view{on_host, dtype, one.shape, one.strides};
    const Summary expected = summarize(view, {.placement = one.placement, .xor_sum = true});

    view.data = static_cast<std::byte*>(memory.on_device) + one.start * size;
    LoadedKernel limited = loaded;
    limited.most_blocks = std::min(loaded.most_blocks, one.most_blocks);
    const Launch launch = device.launch(limited, plan_job(view, one.placement).value(), dtype,
                                        expected.count, device.own_stream());
    while (!device.wait_briefly(launch)) continue;
    if (const char* figure = disagreement(device.take(launch), expected, dtype)) {
      fail("in {}, its {} of {} is not the CPU kernel's", traits(dtype).name, figure, one.name);
    }
  }
}

}  // namespace tensorprobe::cuda
