#pragma once

#include "tensorprobe/checkpoint/deviation.h"
#include "tensorprobe/checkpoint/rounding.h"

namespace tensorprobe::checkpoint {

// docs/checkpoints.md says what each means. The findings come first, the gravest before the others.
enum class Relation : uint8_t {
  kReplicasDiffer,
  kNanOrInf,
  kMisplaced,
  kChanged,
  kShape,
  kTransposed,
  kReshaped,
  kGoldenOnly,
  kTargetOnly,
  kRenamed,

  kUnreadable,
  kRounded,
  kPadded,
  kTied,
  kLeftOut,
  kIdentical,
};
std::string_view relation_name(Relation relation);
constexpr bool is_finding(Relation relation) { return relation < Relation::kUnreadable; }

// What became of one tensor, or of a pair.
struct Outcome {
  // In the checkpoints, which must outlive it. Two replicas are both of one checkpoint.
  const Weight* target = nullptr;
  const Weight* golden = nullptr;
  bool is_transposed = false;  // The target is compared with its last two axes exchanged.
  bool is_renamed = false;     // Neither their names nor the mapping paired the two.
  bool is_of_replicas = false;
  bool is_repeat = false;  // Of the outcome of a tensor that it is tied to.

  Relation relation = Relation::kIdentical;
  std::string message;
  std::optional<Deviation> deviation;
  std::optional<Rounding> rounding;  // That which explains the deviation.
  std::vector<Rounding> possible_roundings;

  void conclude(Relation found, std::string reason) {
    relation = found;
    message = std::move(reason);
  }
  const std::string& name() const { return (target != nullptr ? target : golden)->name; }
  bool is_pair() const { return target != nullptr && golden != nullptr; }
};
using Outcomes = std::vector<Outcome>;

}  // namespace tensorprobe::checkpoint
