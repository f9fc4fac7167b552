#pragma once

// Joins the extracts of all ranks, step by step, and comes to the answer.

#include <unordered_map>

#include "tensorprobe/nan/extract.h"
#include "tensorprobe/nan/nan_search.h"
#include "tensorprobe/nan/taint_links.h"

namespace tensorprobe {

std::vector<std::span<const Location>> steps_of(const Layout& layout);

class Inquiry {
 public:
  Inquiry() = default;
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;

  // The layout must outlast it.
  void start(const Layout& layout);
  void add_unreadable(std::string problem);

  // For each of a step's locations in order, add the extract that was made with its carryover.
  Carryover carryover_for(const Location& location) const;
  void add(const Location& location, Extract extract);
  void end_step(std::span<const Location> locations);

  // Whether later steps cannot change the answer.
  bool is_settled() const { return !result_.births.empty(); }
  NanSearch finish(const Path& dump);

 private:
  struct Process {
    Carryover carryover;
    size_t first_taint = 0;  // Of the step that left it.
  };

  void adopt(Site& site, const std::shared_ptr<const Path>& folder);
  void adopt_taints(Process& process, const std::shared_ptr<const Path>& folder,
                    TracedStep& traced);
  void adopt_channels(Extract& extract);
  void note_missing_ranks(std::span<const Location> locations);
  void judge_symptoms();
  void find_harmless(size_t first);
  void weigh_coverage(const Path& dump);

  const Layout* layout_ = nullptr;
  NanSearch result_;
  int64_t world_size_ = 0;
  std::set<int64_t> all_ranks_;
  bool has_keyed_exchanges_ = false;
  bool has_gradients_ = false;

  Taints taints_;
  ChannelBook channels_;
  std::unordered_map<std::string, std::vector<std::shared_ptr<const Caption>>> captions_;
  std::map<std::pair<int64_t, int>, Process> processes_;
  TaintLinks links_{taints_, channels_};
  DeliveryCheck deliveries_;
  bool has_waited_ = false;
  std::vector<Symptom> symptoms_;
  size_t judged_ = 0;  // The taints before this one are of steps that have been judged.
  size_t harmless_ = kNone;
  std::vector<int64_t> scaled_steps_;
  std::string first_scaled_;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace tensorprobe
