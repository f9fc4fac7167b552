#pragma once

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

enum class SetupVerdict : uint8_t { kSame, kEquivalent, kDifferent, kInconclusive };
std::string_view verdict_name(SetupVerdict verdict);

// A difference that can affect the numbers.
struct SetupFinding {
  Row row;
  int64_t others = 0;  // How many more of the same item's tensors differ.
};

struct SetupComparison {
  Rows rows;                // One stands for all ranks that have the same values.
  std::vector<Item> items;  // Those that were compared.
  std::vector<Item> one_sided;
  std::vector<Item> unrecorded;  // By either snapshot.
  int64_t rank_count = 1;
  int64_t unreadable = 0;
  std::vector<std::string> problems;  // Each keeps it from passing.
  std::vector<std::string> notes;

  // These follow from the rest, at conclude(). The likeliest cause comes first.
  std::vector<SetupFinding> findings;
  SetupVerdict verdict = SetupVerdict::kInconclusive;
};

SetupComparison compare_setups(const Snapshot& target, const Snapshot& golden);

void conclude(SetupComparison& comparison);

}  // namespace tensorprobe::setup
