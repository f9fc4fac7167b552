#pragma once

// What ranks tell each other at the end of a step. The encoding is private to one job.

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/monitor/anomaly.h"

namespace tensorprobe::monitor {

using Ranks = std::vector<int64_t>;

// What replicas are compared by.
struct Fingerprint {
  uint64_t content = 0;
  std::array<float, kBuckets> sketch{};
  double change = 0;  // The distance from the last one of the same tensor on the same rank.
};

// Figures, and how many elements they are of.
struct Part {
  uint32_t position = 0;  // Of its point in the sender's step.
  int64_t count = 0;
  Figures figures;
  std::vector<int64_t> histogram;
  Ranks non_finite;  // In a reply: those whose shards hold NaN or Inf.
};

struct Holding {
  Series series;
  int32_t micro_step = kWholeStep;
  Part part;
  std::vector<uint32_t> splits;  // This and the next are indices of the letter's groups.
  std::vector<uint32_t> replicas;
  std::optional<Fingerprint> print;
};

// From each rank to the chair.
struct Letter {
  Place place;
  bool writes = true;
  std::vector<Ranks> groups;
  std::vector<Holding> holdings;
};

struct Reply {
  std::vector<Part> wholes;
  std::vector<Anomaly> anomalies;
};

std::string encode(const Letter& letter);
std::string encode(const Reply& reply);
Letter decode_letter(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

}  // namespace tensorprobe::monitor
