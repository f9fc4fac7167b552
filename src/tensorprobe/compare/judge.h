#pragma once

#include <map>
#include <set>
#include <vector>

#include "tensorprobe/compare/calibration.h"
#include "tensorprobe/compare/claims.h"
#include "tensorprobe/compare/deliveries.h"
#include "tensorprobe/compare/suspects.h"
#include "tensorprobe/compare/tolerance.h"

namespace tensorprobe {

// What a judge goes by, and where the causes go.
struct Court {
  const Criteria& criteria;
  Claims& claims;
  const Brief& brief;
};

// Walks one rank's step in the order of execution, sets each cell's outcome, and adds the causes:
// the differences that neither noise nor an earlier difference explains.
class Judge {
 public:
  // If `is_learning`, the target is known to be good, and its noise goes into `calibration`.
  Judge(StepPair& pair, History& history, const Court& court, Calibration& calibration,
        bool is_learning = false);

  // Returns the rank's exchanges, in the order of the records.
  std::vector<Stop> run();

 private:
  void visit_inputs(size_t index);
  void judge_output(Port port);
  void visit_outputs(size_t index);

  void send(const Exchange& exchange);
  void receive(const Exchange& exchange);
  void presume(const Exchange& exchange, Receipt& receipt) const;

  struct ScopeWalk;
  void judge_scopes();
  void judge_waypoint(ScopeWalk& walk);

  Lineage inherited(Port port) const;
  void take_over(Port port, Port from, Lineage& result);
  bool is_familiar(Port port, Lineage& result);
  void claim_omission();
  Lineage arrive(Port port, bool is_used);
  Lineage judge_result(Port port);
  Lineage judge_update(Port port);

  double limit(Port port, const Expectation& expected, Lineage& lineage);
  bool passes(Port port, const Expectation& expected, Lineage& lineage);
  bool agrees_by_chance(Port garbage) const;
  bool is_excused(Port port, Lineage& lineage);
  void trace_unseen_origin(Port port, Lineage& lineage);
  bool may_be_new_cause(Port result) const;
  bool has_other_group(size_t node) const;
  void blame(Port port, Lineage& lineage, bool is_result, Finding finding);
  void note_use(size_t cause);
  void note_passage(size_t index);
  void note_noise(const Node& node, double noise);
  void note_gradient(Port port);

  Lineage forward_lineage(size_t forward) const;
  bool is_training_data(const Node& node) const;
  bool is_strict(Port port) const;
  const Exchange* exchange_at(size_t node) const;
  Lineage& lineage(Port port) { return lineages_[port.node][port.leaf]; }

  StepPair& pair_;
  History& history_;
  Court court_;
  Calibration& calibration_;
  bool is_learning_;

  Lineages lineages_;
  Tolerance tolerance_;
  Suspects suspects_;
  std::vector<bool> meaningless_;
  std::set<std::string> patchy_parameters_;
  std::map<size_t, Exchange> exchanges_;
  bool both_overflow_;    // In gradients, under a loss scaler.
  size_t earlier_cause_;  // From the steps before.

  std::vector<Stop> stops_;
  bool is_past_gradients_ = false;
  bool has_sought_omission_ = false;
  Lineage inputs_;        // Of the record at hand.
  Noise expected_noise_;  // Of the tensor that has just failed.
  std::optional<Delivery> delivery_;
  size_t escaped_cause_ = kNone;  // It has reached a number that the program read out.
  std::map<std::string, size_t> wrong_weights_;
};

}  // namespace tensorprobe
