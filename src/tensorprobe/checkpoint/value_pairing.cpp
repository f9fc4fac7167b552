#include "tensorprobe/checkpoint/value_pairing.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/value_index.h"

namespace tensorprobe::checkpoint {
namespace {

// A name without its numbers.
struct Stencil {
  Parts parts;  // With an empty part for each.
  Parts numbers;

  explicit Stencil(std::string_view name) : parts(parts_of(name)) {
    for (std::string& part : parts) {
      if (parse_index(part)) numbers.push_back(std::exchange(part, ""));
    }
  }

  // There must be as many as this has.
  std::string filled(const Parts& others) const {
    Parts name = parts;
    auto number = others.begin();
    for (std::string& part : name) {
      if (part.empty()) part = *number++;
    }
    return dotted(name);
  }
};

// Learns from weights that were found by their values what others would be called.
class Analogies {
 public:
  struct Guess {
    std::string name;
    bool is_transposed = false;
  };

  void learn(const Outcome& pair) {
    const std::string& from = pair.target->name;
    const std::string& to = pair.golden->name;
    modules_.emplace(module_of(from), module_of(to));
    const Stencil target(from);
    const Stencil golden(to);
    if (target.numbers != golden.numbers) return;
    stencils_.emplace(target.parts, std::pair(golden, pair.is_transposed));
  }

  std::vector<Guess> guesses(const std::string& name) const {
    std::vector<Guess> found;
    const Stencil target(name);
    if (const auto known = stencils_.find(target.parts); known != stencils_.end()) {
      found.push_back({known->second.first.filled(target.numbers), known->second.second});
    }
    if (const auto known = modules_.find(module_of(name)); known != modules_.end()) {
      found.push_back({dotted(Parts{known->second, std::string(leaf_of(name))})});
    }
    return found;
  }

 private:
  std::map<std::string, std::string, std::less<>> modules_;
  std::map<Parts, std::pair<Stencil, bool>> stencils_;
};

class Renamer {
 public:
  explicit Renamer(Outcomes& outcomes) : outcomes_(outcomes), index_(single_goldens(outcomes)) {
    for (const Weight* golden : single_goldens(outcomes)) goldens_.emplace(golden->name, golden);
  }

  void run() {
    for_single_targets([&](Outcome& outcome) { pair_by_values(outcome, false); });
    for_single_targets([&](Outcome& outcome) { pair_by_analogy(outcome); });
    // Unrelated models have zeros and ones in common.
    if (std::ranges::any_of(outcomes_, &Outcome::is_pair)) {
      for_single_targets([&](Outcome& outcome) { pair_by_values(outcome, true); });
    }
    std::erase_if(outcomes_, [&](const Outcome& outcome) {
      return outcome.target == nullptr && !goldens_.contains(outcome.golden->name);
    });
  }

 private:
  static std::vector<const Weight*> single_goldens(const Outcomes& outcomes) {
    std::vector<const Weight*> goldens;
    for (const Outcome& outcome : outcomes) {
      if (outcome.target == nullptr) goldens.push_back(outcome.golden);
    }
    return goldens;
  }

  template <typename Visit>
  void for_single_targets(Visit visit) {
    for (Outcome& outcome : outcomes_) {
      if (outcome.golden == nullptr) visit(outcome);
    }
  }

  void pair_by_values(Outcome& outcome, bool accepts_constant) {
    const auto match = index_.find(*outcome.target, accepts_constant, [&](const Weight& golden) {
      return goldens_.contains(golden.name);
    });
    if (!match) return;
    join(outcome, match->weight, match->is_transposed);
    if (!accepts_constant) analogies_.learn(outcome);
  }

  void pair_by_analogy(Outcome& outcome) {
    for (const auto& [name, is_transposed] : analogies_.guesses(outcome.name())) {
      if (goldens_.contains(name)) return join(outcome, goldens_.at(name), is_transposed);
    }
  }

  void join(Outcome& outcome, const Weight* golden, bool is_transposed) {
    outcome.golden = golden;
    outcome.is_transposed = is_transposed;
    outcome.is_renamed = true;
    goldens_.erase(golden->name);
  }

  Outcomes& outcomes_;
  ValueIndex index_;
  std::map<std::string, const Weight*> goldens_;  // Those that are still single.
  Analogies analogies_;
};

// Whether it is named as an embedding or a head.
bool is_end(const Weight& weight) {
  return mentions(weight.name, {"emb", "wte", "shared.", "head", "output_layer", "predictions"});
}

// Weights that share a storage have the same.
using Address = std::pair<uint64_t, int64_t>;
Address address_of(const Weight& weight) {
  if (weight.pieces.empty()) return {};
  return {weight.pieces[0].storage.position, weight.pieces[0].offset};
}

// Equal values alone prove nothing: layers that start as copies of one have them too.
bool are_tied(const Weight& a, const Weight& b) {
  if (a.dtype != b.dtype || a.shape != b.shape || !a.problem.empty() || !b.problem.empty()) {
    return false;
  }
  if (share_storage(a, b)) return true;
  if (!(is_end(a) || is_end(b)) || Stencil(a.name).parts == Stencil(b.name).parts) return false;
  try {
    return (!Sample(a).is_constant() || (mentions(a.name, {"predictions"}) && is_end(b))) &&
           have_equal_values(a, b);
  } catch (const Error&) {
    return false;
  }
}

void find_tied_singles(Outcomes& outcomes, const Weight* Outcome::*side, std::string_view other) {
  std::map<Address, std::vector<const Weight*>> by_address;
  std::vector<const Weight*> paired;
  std::vector<const Weight*> ends;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.is_pair()) continue;
    const Weight* weight = paired.emplace_back(outcome.*side);
    by_address[address_of(*weight)].push_back(weight);
    if (is_end(*weight)) ends.push_back(weight);
  }
  for (Outcome& outcome : outcomes) {
    const Weight* single = outcome.*side;
    if (outcome.is_pair() || single == nullptr || !is_finding(outcome.relation)) continue;
    std::vector<const Weight*> alike = by_address[address_of(*single)];
    std::ranges::copy(is_end(*single) ? paired : ends, std::back_inserter(alike));
    const auto twin = std::ranges::find_if(
        alike, [&](const Weight* weight) { return are_tied(*single, *weight); });
    if (twin == alike.end()) continue;
    outcome.conclude(
        Relation::kTied,
        fmt::format("it is tied to {}, and the {} holds the two as one", (*twin)->name, other));
  }
}

void mark_repeats(Outcomes& outcomes) {
  std::map<Address, std::vector<const Outcome*>> seen;
  for (Outcome& outcome : outcomes) {
    if (!outcome.is_pair() || !is_finding(outcome.relation) || outcome.is_renamed ||
        outcome.target->pieces.empty()) {
      continue;
    }
    std::vector<const Outcome*>& earlier = seen[address_of(*outcome.target)];
    const auto first = std::ranges::find_if(earlier, [&](const Outcome* other) {
      return share_storage(*outcome.target, *other->target) &&
             are_tied(*outcome.golden, *other->golden);
    });
    outcome.is_repeat = first != earlier.end();
    if (outcome.is_repeat) {
      outcome.message = fmt::format("it is tied to {}: {}", (*first)->name(), outcome.message);
    } else {
      earlier.push_back(&outcome);
    }
  }
}

}  // namespace

void pair_by_value(Outcomes& outcomes) { Renamer(outcomes).run(); }

void find_tied(Outcomes& outcomes) {
  find_tied_singles(outcomes, &Outcome::target, "golden checkpoint");
  find_tied_singles(outcomes, &Outcome::golden, "target");
  mark_repeats(outcomes);
}

void find_misplaced(Outcomes& outcomes, const Weights& goldens) {
  std::vector<const Weight*> all;
  for (const Weight& golden : goldens) all.push_back(&golden);
  ValueIndex index(all);
  for (Outcome& outcome : outcomes) {
    if (outcome.relation != Relation::kChanged && outcome.relation != Relation::kShape) continue;
    const auto match = index.find(*outcome.target, false, [&](const Weight& golden) {
      return &golden != outcome.golden && !golden.is_aside;
    });
    if (!match) continue;
    outcome.conclude(Relation::kMisplaced,
                     fmt::format("it holds the values of the golden checkpoint's {}{}",
                                 match->weight->name, match->is_transposed ? ", transposed" : ""));
  }
}

}  // namespace tensorprobe::checkpoint
