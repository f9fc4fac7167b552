#include "tensorprobe/compare/sequence_diff.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace tensorprobe {
namespace {

using Keys = std::vector<uint64_t>;

size_t longest_by_table(const Keys& a, const Keys& b) {
  std::vector<size_t> row(b.size() + 1);
  for (const uint64_t key : a) {
    const std::vector<size_t> above = row;
    for (size_t at = 0; at < b.size(); ++at) {
      row[at + 1] = key == b[at] ? above[at] + 1 : std::max(row[at], above[at + 1]);
    }
  }
  return row.back();
}

size_t checked_length(const Keys& a, const Keys& b) {
  const Matches matches = common_subsequence(a, b);
  for (size_t at = 0; at < matches.size(); ++at) {
    EXPECT_EQ(a.at(matches[at].first), b.at(matches[at].second));
    if (at == 0) continue;
    EXPECT_LT(matches[at - 1].first, matches[at].first);
    EXPECT_LT(matches[at - 1].second, matches[at].second);
  }
  return matches.size();
}

TEST(SequenceDiff, FindsALongestCommonSubsequence) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 3000; ++trial) {
    Keys a(random() % 30);
    Keys b(random() % 30);
    for (Keys* keys : {&a, &b}) {
      for (uint64_t& key : *keys) key = random() % (2 + trial % 6);
    }
    ASSERT_EQ(checked_length(a, b), longest_by_table(a, b)) << trial;
  }
}

TEST(SequenceDiff, StaysGoodWithThousandsOfInsertions) {
  Keys a(20000);
  std::iota(a.begin(), a.end(), 1);
  Keys b;
  for (const uint64_t key : a) {
    b.push_back(key);
    if (key % 3 == 0) b.push_back(0);
  }
  EXPECT_GT(checked_length(a, b), a.size() * 99 / 100);
  EXPECT_EQ(checked_length(a, Keys(20000, 0)), 0U);
}

}  // namespace
}  // namespace tensorprobe
