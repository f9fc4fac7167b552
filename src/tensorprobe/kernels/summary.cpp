#include "tensorprobe/kernels/summary.h"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/kernels/accumulator.h"
#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

// The unit of work for a thread. It is fixed, and blocks are merged in order.
constexpr int64_t kBlockElements = 8 * kChunkElements;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Maps a shard's logical indices to those of the whole tensor.
class IndexMap {
 public:
  IndexMap(const Shape& shape, const std::optional<Placement>& placement) : shape_(shape) {
    if (!placement) return;
    const Shape& global = placement->global_shape;
    bool fits = global.size() == shape.size() && placement->offset.size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const int64_t offset = placement->offset[axis];
      fits = offset >= 0 && global[axis] >= shape[axis] && offset <= global[axis] - shape[axis];
    }
    if (!fits) {
      fail("a shard of shape {} at {} does not lie within {}", shape_text(shape),
           shape_text(placement->offset), shape_text(global));
    }
    strides_ = row_major_strides(global);
    run_ = 1;
    bool unbroken = true;
    for (size_t axis = shape.size(); axis-- > 0;) {
      origin_ += placement->offset[axis] * strides_[axis];
      if (unbroken) run_ *= shape[axis];
      unbroken = unbroken && shape[axis] == global[axis];
    }
  }

  // How many elements from `index` on have consecutive global indices.
  int64_t run_from(int64_t index) const { return run_ - index % run_; }

  int64_t global(int64_t index) const {
    if (strides_.empty()) return index;
    int64_t result = origin_;
    for (size_t axis = shape_.size(); axis-- > 0; index /= shape_[axis]) {
      result += index % shape_[axis] * strides_[axis];
    }
    return result;
  }

 private:
  const Shape& shape_;
  Shape strides_;
  int64_t origin_ = 0;
  int64_t run_ = std::numeric_limits<int64_t>::max();
};

// What the totals cannot give: the extremes of 64-bit integers, and figures of complex magnitudes.
struct Supplement {
  std::optional<Number> max;
  std::optional<Number> min;
  long double magnitudes = 0;
  int64_t nan_count = 0;
  int64_t inf_count = 0;

  void include(const Number& low, const Number& high) {
    if (!max || *max < high) max = high;
    if (!min || low < *min) min = low;
  }

  void merge(const Supplement& other) {
    if (other.min && other.max) include(*other.min, *other.max);
    magnitudes += other.magnitudes;
    nan_count += other.nan_count;
    inf_count += other.inf_count;
  }

  template <typename Integer>
  void add_integers(const std::byte* packed, size_t count) {
    const auto* values = reinterpret_cast<const Integer*>(packed);
    const auto [low, high] = std::minmax_element(values, values + count);
    include(*low, *high);
  }

  void add_complex(DType dtype, const std::byte* packed, size_t count) {
    std::array<double, 512> parts{};
    for (size_t first = 0; first < count; first += parts.size() / 2) {
      const size_t length = std::min(parts.size(), 2 * (count - first));
      decode(traits(dtype).component, packed + first * traits(dtype).size, length, parts.data());
      for (size_t at = 0; at < length; at += 2) {
        if (std::isnan(parts[at]) || std::isnan(parts[at + 1])) {
          ++nan_count;
          continue;
        }
        if (std::isinf(parts[at]) || std::isinf(parts[at + 1])) ++inf_count;
        const double magnitude = std::hypot(parts[at], parts[at + 1]);
        include(magnitude, magnitude);
        magnitudes += magnitude;
      }
    }
  }
};

struct Block {
  Totals totals;
  Supplement supplement;
  uint32_t crc = 0;
  uint64_t xor_sum = 0;
  size_t bytes = 0;
};

// Every chunk but a tensor's last is a whole number of words.
uint64_t xor_of_words(const std::byte* bytes, size_t size) {
  uint64_t total = 0;
  const size_t whole = size - size % sizeof total;
  if (whole < size) std::memcpy(&total, bytes + whole, size - whole);
  for (size_t at = 0; at < whole; at += sizeof total) {
    uint64_t word = 0;
    std::memcpy(&word, bytes + at, sizeof word);
    total ^= word;
  }
  return total;
}

template <typename T>
Block summarize_block(const View& view, const IndexMap& indices, int64_t begin, int64_t end,
                      const SummaryOptions& options) {
  const DTypeTraits& type = traits(view.dtype);
  const size_t parts = type.category == DTypeClass::kComplex ? 2 : 1;
  Block block;
  ElementReader reader(view);
  Accumulator<T> accumulator(type.component);
  const int64_t chunk = reader.best_chunk();
  for (int64_t first = begin; first < end; first += chunk) {
    const int64_t length = std::min(chunk, end - first);
    const std::byte* packed = reader.read(first, length);
    for (int64_t done = 0; done < length;) {
      const int64_t run = std::min(length - done, indices.run_from(first + done));
      accumulator.add(packed + static_cast<size_t>(done) * type.size,
                      static_cast<size_t>(run) * parts,
                      static_cast<uint64_t>(indices.global(first + done)) * parts);
      done += run;
    }
    const auto count = static_cast<size_t>(length);
    if (view.dtype == DType::kInt64) block.supplement.add_integers<int64_t>(packed, count);
    if (view.dtype == DType::kUInt64) block.supplement.add_integers<uint64_t>(packed, count);
    if (parts == 2) block.supplement.add_complex(view.dtype, packed, count);
    if (options.xor_sum) block.xor_sum ^= xor_of_words(packed, count * type.size);
    if (options.checksum) block.crc = libdeflate_crc32(block.crc, packed, count * type.size);
    block.bytes += count * type.size;
  }
  block.totals = accumulator.finish();
  return block;
}

Summary conclude(const Block& whole, DType dtype, int64_t count) {
  const Totals& totals = whole.totals;
  const Supplement& supplement = whole.supplement;
  const bool is_complex = traits(dtype).category == DTypeClass::kComplex;
  Summary summary;
  summary.count = count;
  summary.nan_count = is_complex ? supplement.nan_count : totals.left_out.nan;
  summary.inf_count = is_complex ? supplement.inf_count : totals.left_out.inf;
  summary.masked_count = totals.left_out.masked;
  summary.sketch = totals.sketch;
  summary.positions = totals.positions;
  summary.kept_norm = static_cast<double>(std::sqrt(totals.kept_squares));
  if (count == 0 || summary.nan_count > 0) {
    summary.max = summary.min = summary.mean = summary.norm = kNaN;
    return summary;
  }

  const auto extreme = [&](const std::optional<Number>& exact, double value) -> Number {
    if (exact) return *exact;
    if (traits(dtype).is_exact()) return static_cast<int64_t>(value);
    return value + 0.0;  // Which of 0 and -0 wins differs between instruction sets.
  };
  summary.max = extreme(supplement.max, totals.max);
  summary.min = extreme(supplement.min, totals.min);
  long double sum = totals.kept_sum + totals.masked_sum;
  if (std::isinf(totals.max)) sum += totals.max;
  if (std::isinf(totals.min)) sum += totals.min;
  const auto mean = static_cast<double>((is_complex ? supplement.magnitudes : sum) / count);
  // Rounding may not take the mean outside the values: that of a constant tensor is the constant.
  summary.mean = std::clamp(mean, to_double(summary.min), to_double(summary.max));
  summary.norm = summary.inf_count > 0
                     ? std::numeric_limits<double>::infinity()
                     : static_cast<double>(std::sqrt(totals.kept_squares + totals.masked_squares));
  return summary;
}

}  // namespace

Summary summarize(const View& view, const SummaryOptions& options) {
  const int64_t count = element_count(view.shape);
  const IndexMap indices(view.shape, count > 0 ? options.placement : std::nullopt);
  const auto run = sketches_in_float(view.dtype) ? summarize_block<float> : summarize_block<double>;
  const auto run_block = [&](size_t index) {
    const int64_t begin = static_cast<int64_t>(index) * kBlockElements;
    return run(view, indices, begin, std::min(count, begin + kBlockElements), options);
  };

  Block whole;
  if (count <= kBlockElements) {
    whole = run_block(0);
  } else {
    std::vector<Block> blocks(static_cast<size_t>((count - 1) / kBlockElements + 1));
    parallel_for(blocks.size(), options.threads,
                 [&](size_t index) { blocks[index] = run_block(index); });
    for (const Block& block : blocks) {
      whole.totals.merge(block.totals);
      whole.supplement.merge(block.supplement);
      whole.xor_sum ^= block.xor_sum;
      whole.crc = static_cast<uint32_t>(
          crc32_combine(whole.crc, block.crc, static_cast<z_off_t>(block.bytes)));
    }
  }
  Summary summary = conclude(whole, view.dtype, count);
  if (options.checksum) summary.crc = whole.crc;
  if (options.xor_sum) summary.xor_sum = whole.xor_sum;
  return summary;
}

Summary summary_of_pieces(std::span<const Number> pieces, DType dtype, int64_t count) {
  using enum PieceField;
  const long double shrunk = masked_scale(dtype);
  Block whole;
  for (; pieces.size() >= kPieceSize; pieces = pieces.subspan(kPieceSize)) {
    const auto field = [&](PieceField name) {
      return to_double(pieces[static_cast<size_t>(name)]);
    };
    const auto counted = [&](PieceField name) { return static_cast<int64_t>(field(name)); };
    const long double scale = field(kScale);
    Totals piece{.max = field(kMax),
                 .min = field(kMin),
                 .kept_sum = field(kKeptSum),
                 .kept_squares = field(kKeptSquares) * scale * scale,
                 .masked_sum = field(kMaskedSum) / shrunk,
                 .masked_squares = field(kMaskedSquares) / shrunk / shrunk,
                 .left_out = {counted(kNaNCount), counted(kInfCount),
                              counted(kLeftOutCount) - counted(kNaNCount) - counted(kInfCount)}};
    const auto sketches = pieces.subspan(static_cast<size_t>(kCount), 2 * kBuckets);
    std::ranges::transform(sketches.first(kBuckets), piece.sketch.begin(), to_double);
    std::ranges::transform(sketches.last(kBuckets), piece.positions.begin(), to_double);
    whole.totals.merge(piece);
    if (dtype == DType::kInt64 || dtype == DType::kUInt64) {
      whole.supplement.include(pieces[static_cast<size_t>(kMin)],
                               pieces[static_cast<size_t>(kMax)]);
    }
  }
  return conclude(whole, dtype, count);
}

}  // namespace tensorprobe
