#pragma once

// Goes back from where NaN or Inf does harm to where it was born.

#include <span>

#include "tensorprobe/nan/taint.h"

namespace tensorprobe {

struct Birth {
  Finding finding;
  Harm harm;
  std::vector<Taint> way;           // From the blamed tensor to the harm.
  std::vector<int64_t> also_ranks;  // Others on which the same record makes it.
};

struct Blame {
  std::vector<Birth> births;  // The likeliest cause first.
  size_t scaled = kNone;      // The first overflow that loss scaling provoked and kept from harm.
};

// `sees_exchanges` is false where ranks may have communicated inside any module without a record.
Blame blame(const Taints& taints, std::span<const Symptom> symptoms, bool sees_exchanges);

}  // namespace tensorprobe
