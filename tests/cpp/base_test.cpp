#include <atomic>
#include <bit>
#include <cmath>
#include <random>

#include "scratch.h"
#include "tensorprobe/base/base64.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/base/parallel.h"

namespace tensorprobe {
namespace {

TEST(Json, KeepsOrderAndReadsBareNanAndInfinity) {
  const std::string text =
      R"({"z":[NaN,Infinity,-Infinity,1e-05,3.0,-7,18446744073709551615],"a":{"b":null,"c":true}})";
  EXPECT_EQ(compact_json(parse_json(text, "test")), text);
  EXPECT_EQ(compact_json(parse_json(indented_json(parse_json(text, "test")), "test")), text);
}

TEST(Json, EveryDoubleComesBackExactly) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto value = std::bit_cast<double>(random());
    if (std::isnan(value)) continue;
    const Json written = Json::Object{{"v", value}};
    EXPECT_EQ(parse_json(compact_json(written), "test"), written);
  }
}

TEST(Json, AnyBytesMakeAValidString) {
  EXPECT_EQ(compact_json("a\"\\\n\t名\xFF\xED\xA0\x80"),
            R"("a\"\\\n\u0009名\ufffd\ufffd\ufffd\ufffd")");
  std::mt19937 random(2);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes(random() % 8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    EXPECT_NE(parse_json(compact_json(Json::Object{{"v", bytes}}), "test")["v"].string(), nullptr);
  }
}

TEST(Json, ErrorsNameTheFileAndTheLine) {
  const auto parsing = [](const char* text) { return [text] { parse_json(text, "a.json"); }; };
  EXPECT_THAT(parsing("{\n\"a\": 1,\n\"b\": True}"),
              fails_with("a.json: not valid JSON near line 3: expected a value and found 'True'"));
  EXPECT_THAT(parsing("{\"a\": 1 \"b\": 2}"), fails_with("comma"));
  EXPECT_THAT(parsing("{} {}"), fails_with("more text follows"));
  EXPECT_THAT(parsing("[1]"), fails_with("not a JSON object"));
}

TEST(Base64, MatchesTheVectorsOfRfc4648) {
  for (const auto& [bytes, text] : std::vector<std::pair<std::string, std::string>>{
           {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}, {"\xFB\xFF", "+/8="}}) {
    std::string encoded;
    append_base64(encoded, bytes);
    EXPECT_EQ(encoded, text);
    EXPECT_EQ(decode_base64(text), bytes);
  }
  EXPECT_EQ(decode_base64("Z!=="), std::nullopt);
}

TEST(Parallel, VisitsEachIndexOnceAndPassesOnAnException) {
  std::vector<std::atomic<int>> visits(1000);
  parallel_for(visits.size(), 4, [&](size_t index) { ++visits[index]; });
  for (const auto& count : visits) EXPECT_EQ(count, 1);
  const auto work = [](size_t index) {
    if (index == 7) fail("seven");
  };
  EXPECT_THAT([&] { parallel_for(100, 4, work); }, fails_with("seven"));
}

using Files = ScratchTest;

TEST_F(Files, AtomicFileAppearsWholeOrNotAtAll) {
  const Path path = write("result", "old");
  AtomicFile(path).write(std::string(200000, 'x'));
  EXPECT_EQ(MappedFile(path).bytes(), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  AtomicFile file(path);
  file.write("new");
  file.commit();
  EXPECT_EQ(MappedFile(path).bytes(), "new");
  EXPECT_THAT([&] { const MappedFile mapped(folder); }, fails_with("not a regular file"));
}

}  // namespace
}  // namespace tensorprobe
