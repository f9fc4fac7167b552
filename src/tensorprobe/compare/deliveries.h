#pragma once

// What passes between the ranks of a step, as far as the judge cares: a few numbers an exchange.

#include <optional>
#include <vector>

#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/compare/lineage.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// How far apart the runs are in what the senders put into an exchange, and why.
struct Delivery {
  double distance = 0;  // Of all parts, added up.
  double level = 0;
  double roughness = 1;
  bool is_tainted = false;
  bool is_flipped = false;
  bool is_whole = true;  // No part is missing.

  // The distance that they account for in a result.
  double explained() const { return 2 * distance; }
};

// What a rank is told of each of its stops. Until the others have been heard it is empty, and the
// judge goes by what the results look like.
using Brief = std::vector<Delivery>;

// A rank's part in what is sent.
struct Post {
  double distance = 0;
  double level = 0;
  double roughness = 1;
  size_t cause = kNone;  // Among the rank's claims.
  bool is_flipped = false;
  bool differs = false;
};

// What a rank received, and what the judge took it for.
struct Receipt {
  Delivery assumed;
  size_t cause = kNone;      // The claim that stands for the senders' cause, if one was assumed.
  bool was_tainted = false;  // By the rank's own inputs.
  bool differs = false;
  // Without a brief: the distance that only the senders can account for, and whether it could be
  // the noise of one who is not on record.
  double unexplained = 0;
  bool may_be_foreign_noise = true;
};

// An exchange of one rank. Its size does not depend on that of the group.
struct Stop {
  uint64_t channel = 0;  // A hash.
  int64_t sequence = 0;
  size_t senders = 1;
  // For a point-to-point message: a hash of its receiver and its sketch in the target. Else 0.
  uint64_t content = 0;
  bool is_trailing = false;

  // How many claims and findings the rank had when it came here.
  size_t claims = 0;
  size_t findings = 0;

  std::optional<Post> post;  // None if it sends nothing, or something without values.
  std::optional<Receipt> receipt;
};

// `inputs` is the lineage of all that the record takes in.
Stop stop_at(const StepPair& pair, const Exchange& exchange, const Lineage& inputs);

}  // namespace tensorprobe
