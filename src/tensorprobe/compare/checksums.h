#pragma once

// When checksums can be held against each other, and when they alone decide.

#include <set>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

bool has_checksums(const Graph& graph);

class ChecksumRule {
 public:
  ChecksumRule(const Trace& target, const Trace& golden);

  // To be told each pair of tensors first.
  void note(const TensorInfo& target, const TensorInfo& golden);

  // False for a narrow float that one version may have widened before it hashed it.
  bool can_compare(const TensorInfo& target, const TensorInfo& golden) const;

  // Whether any mismatch is a difference, since there is no sketch or file to tell its size.
  bool decides(const Record& record, const TensorInfo& target, const TensorInfo& golden) const;

 private:
  bool hash_alike_;
  int ours_;                  // How many of the two are our recordings.
  std::set<DType> agreeing_;  // Those of which some pair of checksums is equal.
};

}  // namespace tensorprobe
