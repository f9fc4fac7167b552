#pragma once

// All that the search needs of one step of one rank. It is a small part of the trace, and is what
// goes from a worker to the leader.

#include "tensorprobe/nan/delivery_check.h"
#include "tensorprobe/nan/taint_tracer.h"

namespace tensorprobe {

// Ranks are read side by side, and each takes the memory of a whole step.
inline constexpr int kMostRanksAtOnce = 4;

struct Extract {
  std::vector<std::string> unreadable;  // What is missing, broken or unfinished.
  bool is_read = false;                 // Else there is nothing more.
  Path folder;
  std::string shortage;  // Why it has too little to check, if it has.
  int64_t world_size = 0;
  int64_t records = 0;
  int64_t tensors = 0;
  int64_t unread_tensors = 0;
  bool has_gradients = false;
  bool shows_calls = false;

  std::vector<Channel> channels;  // The rest knows them by their places here.
  std::vector<Passage> passages;  // All that the rank took part in.
  TracedStep traced;
  std::vector<Contribution> contributions;
};

// Leaves the graph in `graph`, if it can be read.
Extract read_extract(const Location& location, const Carryover& earlier,
                     std::optional<Graph>& graph);

}  // namespace tensorprobe
