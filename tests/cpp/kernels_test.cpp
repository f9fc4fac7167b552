// The kernels against plain loops, on each instruction set. Unlike the wider tests against NumPy,
// these also run under the sanitizers, and for Arm.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "tensorprobe/kernels/counts.h"
#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/kernels/instruction_sets.h"
#include "tensorprobe/kernels/summary.h"

namespace tensorprobe {
namespace {

using Values = std::vector<double>;

// From docs/sketch.md.
uint64_t split_mix(uint64_t key) {
  uint64_t z = 54 + (key + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

Sketch plain_sketch(const Values& values) {
  Sketch sketch{};
  uint64_t rank = 0;
  for (size_t index = 0; index < values.size(); ++index) {
    const uint64_t row = index / 32 % 128;
    const uint64_t lane = index % 32;
    if (lane == 0) {
      rank = 0;
      for (uint64_t other = row / 32 * 32; other < row / 32 * 32 + 32; ++other)
        rank += split_mix(other) < split_mix(row) ? 1 : 0;
    }
    const uint64_t tile = split_mix(128 + index / 4096);
    const bool is_negated = (((split_mix(row) >> lane) ^ (tile >> (lane ^ rank))) & 1) != 0;
    sketch[lane ^ rank ^ (tile >> 59)] += is_negated ? -values[index] : values[index];
  }
  return sketch;
}

double norm(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

// Whole numbers from -100 to 100, which each of kDTypes holds exactly.
Values whole_numbers(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Values values(count);
  for (double& value : values) value = static_cast<double>(random() % 201) - 100;
  return values;
}

constexpr std::array kDTypes{DType::kFloat64, DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                             DType::kInt8,    DType::kInt16,   DType::kInt32,   DType::kInt64};
// Around the ends of a vector, a row and a tile.
constexpr std::array<size_t, 7> kCounts{1, 7, 33, 4095, 4096, 4097, 9001};

uint64_t bits_of(double value, DType dtype) {
  const auto single = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (dtype) {
    case DType::kFloat64:
      return std::bit_cast<uint64_t>(value);
    case DType::kFloat32:
      return single;
    case DType::kBFloat16:
      return single >> 16;
    case DType::kFloat16:
      if (!std::isfinite(value)) return (single >> 16 & 0x8000) | (single >> 13 & 0x7FFF);
      return value == 0 ? 0
                        : (single >> 16 & 0x8000) | (((single & 0x7FFFFFFF) >> 13) - (112 << 10));
    default:
      return static_cast<uint64_t>(static_cast<int64_t>(value));
  }
}

// It has no byte to spare, so that a sanitizer sees a read past the end.
struct Tensor {
  Tensor(const Values& values, DType dtype) : bytes(values.size() * traits(dtype).size) {
    for (size_t at = 0; at < values.size(); ++at) {
      const uint64_t bits = bits_of(values[at], dtype);
      std::memcpy(&bytes[at * traits(dtype).size], &bits, traits(dtype).size);
    }
    view = contiguous_view(bytes.data(), dtype, {std::ssize(values)});
  }

  std::vector<std::byte> bytes;
  View view;
};

class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { use_instruction_set(GetParam()); }
  void TearDown() override { use_instruction_set(""); }
};

TEST_P(KernelTest, SummarizesEachDTypeAndLength) {
  for (const size_t count : kCounts) {
    const Values values = whole_numbers(count, 1);
    const Sketch sketch = plain_sketch(values);
    for (const DType dtype : kDTypes) {
      SCOPED_TRACE(testing::Message() << count << " " << traits(dtype).name);
      const Summary summary = summarize(Tensor(values, dtype).view);
      EXPECT_EQ(to_double(summary.max), std::ranges::max(values));
      EXPECT_EQ(to_double(summary.min), std::ranges::min(values));
      EXPECT_DOUBLE_EQ(summary.mean, std::accumulate(values.begin(), values.end(), 0.0) /
                                         static_cast<double>(count));
      EXPECT_NEAR(summary.norm, norm(values), 1e-6 * norm(values));
      EXPECT_EQ(summary.sketch, sketch);
    }
  }
}

TEST_P(KernelTest, LeavesOutNaNAndInf) {
  for (const size_t count : {size_t{7}, size_t{4101}}) {
    Values values = whole_numbers(count, 2);
    Values kept = values;
    Values codes(count);
    for (const auto& [at, value, code] :
         {std::tuple(size_t{0}, -HUGE_VAL, -1), {count / 2, HUGE_VAL, 1}, {count - 1, NAN, 2}}) {
      values[at] = value;
      kept[at] = 0;
      codes[at] = code;
    }
    for (const DType dtype : std::span(kDTypes).first(4)) {
      SCOPED_TRACE(testing::Message() << count << " " << traits(dtype).name);
      const Summary summary = summarize(Tensor(values, dtype).view);
      EXPECT_EQ(summary.nan_count, 1);
      EXPECT_EQ(summary.inf_count, 2);
      EXPECT_TRUE(std::isnan(to_double(summary.max)));
      EXPECT_EQ(summary.sketch, plain_sketch(kept));
      EXPECT_EQ(summary.positions, plain_sketch(codes));
    }
  }
}

// The figure was taken on x86-64. Recordings from two kinds of host must not differ by the host.
TEST_P(KernelTest, RoundsAlikeOnEveryProcessorWithAnyThreadsAndStrides) {
  constexpr int64_t kRows = 700;
  constexpr int64_t kColumns = 777;
  std::mt19937 random(3);
  std::vector<float> values(kRows * kColumns);
  std::vector<float> transposed(values.size());
  for (size_t at = 0; at < values.size(); ++at) {
    values[at] = static_cast<float>(static_cast<int32_t>(random())) * 0x1p-31F;
    transposed[at % kColumns * kRows + at / kColumns] = values[at];
  }
  const View plain = contiguous_view(values.data(), DType::kFloat32, {kRows, kColumns});
  View strided = contiguous_view(transposed.data(), DType::kFloat32, {kRows, kColumns});
  strided.strides = {1, kRows};
  for (const Summary& summary : {summarize(plain), summarize(strided, {.threads = 3})}) {
    auto digest = std::bit_cast<uint64_t>(summary.mean);
    for (const double bucket : summary.sketch)
      digest = split_mix(digest ^ std::bit_cast<uint64_t>(bucket));
    EXPECT_EQ(digest, 17168232101769761187U);
  }
}

TEST_P(KernelTest, TakesChecksums) {
  const Summary summary = summarize(contiguous_view("123456789", DType::kUInt8, {9}),
                                    {.checksum = true, .xor_sum = true});
  EXPECT_EQ(summary.crc, 0xCBF43926);
  EXPECT_EQ(summary.xor_sum, 0x3837363534333231U ^ 0x39U);
}

TEST_P(KernelTest, DecodesEveryFloat16) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<float> decoded(patterns.size());
  decode(DType::kFloat16, std::as_bytes(std::span(patterns)).data(), patterns.size(),
         decoded.data());
  for (const uint16_t bits : patterns) {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    const double size = exponent == 31 ? HUGE_VAL
                                       : std::ldexp(fraction + (exponent > 0 ? 1024 : 0),
                                                    std::max(exponent, 1) - 25);
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(decoded[bits])) << bits;
    } else {
      ASSERT_EQ(decoded[bits], bits >> 15 == 0 ? size : -size) << bits;
    }
  }
}

TEST_P(KernelTest, MeasuresADifference) {
  for (const size_t count : kCounts) {
    const Values golden = whole_numbers(count, 4);
    Values target = golden;
    Values errors(count);
    int64_t unequal = 0;
    for (size_t at = (count - 1) % 3; at < count; at += 3, ++unequal) {
      errors[at] = static_cast<double>(at % 5 + 1);
      target[at] += errors[at];
    }
    const double cosine = std::inner_product(target.begin(), target.end(), golden.begin(), 0.0) /
                          (norm(target) * norm(golden));
    for (const DType dtype : kDTypes) {
      SCOPED_TRACE(testing::Message() << count << " " << traits(dtype).name);
      const Difference found =
          difference(Tensor(target, dtype).view, Tensor(golden, DType::kFloat32).view);
      EXPECT_EQ(found.unequal, unequal);
      EXPECT_EQ(found.within_one_thousandth, static_cast<int64_t>(count) - unequal);
      EXPECT_EQ(found.max_absolute_error, std::ranges::max(errors));
      EXPECT_NEAR(found.distance, norm(errors), 1e-6 * norm(errors));
      EXPECT_NEAR(found.cosine, cosine, 1e-6);
    }
    target.back() = NAN;
    const Difference found =
        difference(Tensor(target, DType::kFloat32).view, Tensor(golden, DType::kFloat32).view);
    EXPECT_EQ(found.nonfinite_mismatches, 1);
  }
}

TEST_P(KernelTest, CountsValuesAndSigns) {
  const auto sign = [](double value) { return int64_t{value > 0} - int64_t{value < 0}; };
  for (const size_t count : kCounts) {
    const Values a = whole_numbers(count, 5);
    const Values b = whole_numbers(count, 6);
    std::vector<int64_t> at_most(2);
    int64_t agreement = 0;
    for (size_t at = 0; at < count; ++at) {
      at_most[0] += a[at] <= -30 ? 1 : 0;
      at_most[1] += a[at] <= 0.5 ? 1 : 0;
      agreement += sign(a[at]) * sign(b[at]);
    }
    for (const DType dtype : kDTypes) {
      SCOPED_TRACE(testing::Message() << count << " " << traits(dtype).name);
      const Tensor tensor(a, dtype);
      EXPECT_EQ(count_at_most(tensor.view, Values{-30, 0.5}, Counted::kValues), at_most);
      EXPECT_EQ(sign_agreement(tensor.view, Tensor(b, dtype).view), agreement);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, KernelTest, testing::ValuesIn(instruction_sets()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tensorprobe
