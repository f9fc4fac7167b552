#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "scratch.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/pickle.h"

namespace tensorprobe {
namespace {

TEST(DType, IsParsedInEachFrameworksSpelling) {
  EXPECT_EQ(parse_dtype("torch.bfloat16"), DType::kBFloat16);
  EXPECT_EQ(parse_dtype("BFloat16"), DType::kBFloat16);
  EXPECT_EQ(parse_dtype("torch.qint8"), std::nullopt);
}

TEST(DType, HiFloat8TapersFromThreeMantissaBitsToNone) {
  const auto& values = float8_values(DType::kHiFloat8);
  EXPECT_EQ(values[0x01], 0x1p-22F);
  EXPECT_EQ(values[0x09], 1.125F);
  EXPECT_EQ(values[0x4F], 224.0F);
  EXPECT_EQ(values[0x6E], 32768.0F);
  EXPECT_EQ(values[0xFE], -0x1p-15F);
  EXPECT_TRUE(std::isinf(values[0x6F]));
  EXPECT_TRUE(std::isnan(values[0x80]));
}

View random_layout(std::mt19937& random, DType dtype) {
  View view{nullptr, dtype, Shape(1 + random() % 3), {}};
  for (int64_t& extent : view.shape) extent = 1 + static_cast<int64_t>(random() % 40);
  std::vector<size_t> order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  view.strides.resize(order.size());
  int64_t stride = 1;
  for (const size_t axis : order) {
    view.strides[axis] = random() % 8 == 0 ? -stride : stride;
    stride *= view.shape[axis] + static_cast<int64_t>(random() % 2);
  }
  return view;
}

TEST(ElementReader, GivesAnyRangeOfAnyLayoutInLogicalOrder) {
  std::mt19937 random(3);
  std::vector<std::byte> memory(size_t{41} * 41 * 41 * 16 + 1);
  for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
  for (int trial = 0; trial < 1500; ++trial) {
    View view = random_layout(random, static_cast<DType>(random() % kDTypeCount));
    const auto size = static_cast<int64_t>(traits(view.dtype).size);
    view.data = memory.data() + trial % 2 - reach(view.shape, view.strides).lowest * size;
    const int64_t total = element_count(view.shape);
    const int64_t first = trial % 3 == 0 ? 0 : static_cast<int64_t>(random()) % total;
    const int64_t count = total - first - static_cast<int64_t>(random()) % (total - first) / 2;
    ElementReader reader(view);
    const std::byte* packed = reader.read(first, count);
    for (int64_t index = 0; index < count; ++index) {
      int64_t offset = 0;
      int64_t rest = first + index;
      for (size_t axis = view.shape.size(); axis-- > 0; rest /= view.shape[axis]) {
        offset += rest % view.shape[axis] * view.strides[axis];
      }
      ASSERT_EQ(std::memcmp(packed + index * size, view.data + offset * size, size), 0) << trial;
    }
  }
}

TEST(View, RefusesSizesBeyond64Bits) {
  EXPECT_THAT(
      [] {
        element_count({int64_t{1} << 40, int64_t{1} << 40});
      },
      fails_with("impossible"));
  EXPECT_THAT([] { reach({5}, {int64_t{1} << 62}); }, fails_with("impossible"));
}

TEST(Pickle, RecordsACallAndSurvivesRandomOpcodes) {
  const Pickle pickle("cos\nsystem\n(K\x07tR.");
  ASSERT_EQ(pickle.root().kind, PickleNode::Kind::kCall);
  EXPECT_EQ(pickle.root().items[0]->text, "os.system");
  EXPECT_EQ(pickle.root().items[1]->items[0]->integer, 7);

  const std::string_view alphabet = "KK((ttRQqh)N}]asue\x85\x86\x93\x94\x8A\x01\x02";
  std::mt19937 random(4);
  int refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string bytes(random() % 10, '\0');
    for (char& byte : bytes) byte = alphabet[random() % alphabet.size()];
    try {
      const Pickle any(bytes + ".");
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(10000), testing::Lt(20000)));
}

}  // namespace
}  // namespace tensorprobe
