#include "tensorprobe/compare/checksums.h"

#include <algorithm>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

std::optional<DType> narrow_float(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  const bool is_narrow = dtype && !traits(*dtype).is_exact() &&
                         (traits(*dtype).size == 1 || dtype == DType::kBFloat16);
  return is_narrow ? dtype : std::nullopt;
}

}  // namespace

bool has_checksums(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return std::ranges::any_of(node.leaves, [](const Leaf& leaf) {
      return leaf.tensor != nullptr && !leaf.tensor->checksum.empty();
    });
  });
}

ChecksumRule::ChecksumRule(const Trace& target, const Trace& golden)
    : hash_alike_(target.hashes_raw_bits && golden.hashes_raw_bits),
      ours_((target.is_ours ? 1 : 0) + (golden.is_ours ? 1 : 0)) {}

void ChecksumRule::note(const TensorInfo& target, const TensorInfo& golden) {
  if (hash_alike_ || target.checksum.empty() || target.checksum != golden.checksum) return;
  const std::optional<DType> dtype = narrow_float(target);
  if (dtype && count_of(target) > 0) agreeing_.insert(*dtype);
}

bool ChecksumRule::can_compare(const TensorInfo& target, const TensorInfo& golden) const {
  if (!have_like_checksums(target, golden)) return false;
  const std::optional<DType> dtype = narrow_float(target);
  return hash_alike_ || !dtype || dtype != narrow_float(golden) || agreeing_.contains(*dtype);
}

bool ChecksumRule::decides(const Record& record, const TensorInfo& target,
                           const TensorInfo& golden) const {
  // msprobe's hooks change the order in which gradients are added, and ours do not.
  const bool is_shifted = ours_ == 1 && record.phase != Phase::kForward && target.max && golden.max;
  const bool has_files = !target.data_name.empty() && !golden.data_name.empty();
  return ours_ < 2 && !is_shifted && !has_files && can_compare(target, golden);
}

}  // namespace tensorprobe
