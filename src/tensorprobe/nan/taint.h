#pragma once

// The tensors of a recording that hold NaN or Inf, and which of them came from which. Nothing here
// points into a trace, so it spans all ranks and steps while they are read one at a time.

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/graph.h"
#include "tensorprobe/nan/non_finite.h"

namespace tensorprobe {

// What a record is. Ranks that run the same program can share it.
struct Caption {
  std::string name;
  std::string op;
  std::string module;
  SourceLine source;
  std::string forward;  // The record that a gradient record differentiates.
};

// A record's place in a run.
struct Site {
  std::shared_ptr<const Caption> caption;
  Phase phase = Phase::kForward;
  int64_t step = 0;
  int64_t rank = 0;
  size_t order = 0;                    // The record's number in its step.
  std::shared_ptr<const Path> folder;  // Null until its rank is joined with the others.

  const std::string& name() const { return caption->name; }
  const std::string& op() const { return caption->op; }
  const std::string& module() const { return caption->module; }
  const SourceLine& source() const { return caption->source; }
  const std::string& forward() const { return caption->forward; }
  void move_to(std::string_view module);
};

Site site_of(const Graph& graph, size_t node, const Location& location);
Finding finding_at(const Site& site, FindingKind kind, std::string message);

// What the tensor came out of.
enum class Maker : uint8_t {
  kCall,        // A computation, or an optimizer's update.
  kConstant,    // A call that was given NaN or Inf as a number.
  kAllocation,  // Memory that was never written.
  kModule,      // A module whose own calls are not recorded.
  kUnseen,      // Code between two records.
  kInput,
  kWeights,  // A parameter or a buffer.
  kOptimizerState,
  kExchange,
  kAbsentRank,  // An exchange with a rank whose part in it is not recorded.
  kCrowd,       // No tensor: it stands for the many senders that many receivers have in common.
};

// Whether the -Inf that is born here is meant to hide something.
enum class Masking : uint8_t { kNo, kPerhaps, kYes };

// What was done with the values since they appeared.
enum class Handling : uint8_t {
  kIdle,    // They lay in a buffer, and were at most moved.
  kPlaced,  // The program wrote them, and they were at most moved or scaled.
  kComputed,
};

struct Taint {
  Site site;
  NonFinite values;
  Maker maker = Maker::kCall;
  Family family = Family::kUnknown;
  std::vector<size_t> sources;  // The taints that can explain it. It is born here if there is none.
  Handling handling = Handling::kComputed;

  // These hold if it is born here.
  std::string story;  // Sentences that say what happened.
  Masking masking = Masking::kNo;
  bool is_scaled_overflow = false;  // A smaller loss scale would have avoided it.
  std::vector<Exhibit> itself;      // Empty unless it was saved.
  std::vector<Exhibit> saved;       // The tensors that it was made from, or else itself.
};

// Taints are known by their place in it.
using Taints = std::deque<Taint>;

// What a NaN or Inf has reached. Births are listed in this order.
enum class Harm : uint8_t {
  kLoss,
  kUpdate,
  kGradient,
  kOutput,  // The model's, and no later call removed it.
  kState,   // Weights or an optimizer's state, which outlast the step.
  kResult,  // The last that the program computed, or that the recording shows.
};
std::string_view harm_name(Harm harm);

struct Symptom {
  size_t taint;
  Harm harm;
};

}  // namespace tensorprobe
