#pragma once

#include <span>
#include <vector>

#include "tensorprobe/compare/claims.h"
#include "tensorprobe/compare/history.h"
#include "tensorprobe/compare/lineage.h"

namespace tensorprobe {

// A difference between records that may not be true counterparts. It becomes a finding if it is
// still there at a pair that is beyond doubt, such as the boundary of the module.
struct Suspect {
  enum class State : uint8_t { kOpen, kCleared, kConfirmed };

  Finding finding;
  Port port;
  bool is_result;
  bool is_real;  // The pair is beyond doubt, so the tensors do differ, if perhaps on purpose.
  bool has_unseen_sender;  // It is a collective's result, and some rank's part is not on record.
  State state = State::kOpen;
  size_t cause = kNone;

  bool is_open() const { return state == State::kOpen; }
};

// The suspects of one rank's step, and how each becomes a cause or is cleared.
class Suspects {
 public:
  Suspects(StepPair& pair, History& history, Claims& claims, bool is_exact);

  // Returns its number.
  size_t open(Finding finding, Port port, bool is_result, bool knows_all_senders);
  const Suspect& operator[](size_t suspect) const { return all_[suspect]; }

  // The latest, if it is open and in the backward pass. Else kNone.
  size_t pending_in_backward() const;

  // The first of the suspects that meet in a record goes on for all.
  void join(std::span<const Lineage> parts, Lineage& merged);

  // The lineage, given what has become of its suspect since.
  Lineage current(Lineage lineage) const;

  // Code that differs has until the end of its module to come to the same result.
  bool is_settled_at(Port port, size_t suspect) const;

  void clear(size_t suspect) { all_[suspect].state = Suspect::State::kCleared; }
  void confirm(size_t suspect);

  // At the end of the step. `rounding` is that of the coarsest dtype.
  void close(double rounding);

 private:
  Standing standing_of(const Suspect& suspect) const;
  void withdraw_harmless_causes(double rounding);

  StepPair& pair_;
  History& history_;
  Claims& claims_;
  bool is_exact_;
  bool shows_all_uses_;
  bool has_earlier_cause_;
  std::vector<Suspect> all_;
};

}  // namespace tensorprobe
