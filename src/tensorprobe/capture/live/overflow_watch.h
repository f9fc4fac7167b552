#pragma once

#include <optional>
#include <unordered_set>

#include "tensorprobe/base/recent_map.h"
#include "tensorprobe/capture/live/catch.h"

namespace tensorprobe {

// Where a tensor's NaNs and Infs came from.
enum class Origin : uint8_t {
  kMask,     // Infs that the program asked for.
  kUnset,    // Memory that nothing has written yet, or a NaN that stands for that.
  kUnknown,  // From outside the calls that were checked.
  kFault,    // From a call that has been caught.
};

// Tells the calls that make a NaN or an Inf from those that pass one on. It knows a tensor by its
// sketch, so an origin survives copies, and the end of a step.
class OverflowWatch {
 public:
  void begin_step();
  // Calls come in the order in which they ended.
  std::optional<Catch> judge(const Call& call);

 private:
  struct Given;

  bool is_from_integers(const TensorInfo& tensor) const;
  void follow_integers(const Record& record, const std::vector<Leaf>& all);
  void follow_unset(const std::vector<Leaf>& all);
  Origin origin_of(const TensorInfo& tensor, const Record& record) const;
  Given survey(const Record& record, const std::vector<Leaf>& all) const;
  // Nothing if the call is to blame.
  std::optional<Origin> explain(const Call& call, const Given& given,
                                const TensorInfo& result) const;

  RecentMap<uint64_t, Origin, size_t{1} << 14> origins_;
  RecentMap<std::string, bool, size_t{1} << 14> from_integers_;  // Calls that no float went into.
  std::unordered_set<std::string> faulty_calls_;  // Their gradients are consequences.
  bool has_caught_ = false;                       // In this step.
};

}  // namespace tensorprobe
