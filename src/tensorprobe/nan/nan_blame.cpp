#include "tensorprobe/nan/nan_blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostBirths = 20;

// Of the taints that could explain another, the most suspicious ones are followed.
enum class Suspicion : uint8_t { kGarbage, kMask, kPerhapsMask, kAccident };

Suspicion suspicion_at_birth(const Taint& taint) {
  if (taint.maker == Maker::kAllocation) return Suspicion::kGarbage;
  if (taint.masking == Masking::kNo) return Suspicion::kAccident;
  return taint.masking == Masking::kYes ? Suspicion::kMask : Suspicion::kPerhapsMask;
}

auto time_of(const Taint& taint) {
  return std::tuple(taint.site.step, taint.site.order, taint.site.rank);
}

bool is_hidden_code(const Taint& taint) {
  return taint.maker == Maker::kModule || taint.maker == Maker::kUnseen;
}

FindingKind kind_of(const Taint& taint) {
  switch (taint.maker) {
    case Maker::kInput:
      return FindingKind::kInput;
    case Maker::kWeights:
      return FindingKind::kWeights;
    case Maker::kExchange:
      return FindingKind::kCollective;
    case Maker::kAbsentRank:
      return FindingKind::kUnrecorded;
    default:
      return taint.site.phase == Phase::kOptimizer ? FindingKind::kOptimizer
                                                   : FindingKind::kNanOrInf;
  }
}

std::string place_of(const Taint& taint) {
  const std::string line = short_location(taint.site.source());
  return line.empty() ? taint.site.name() : fmt::format("{} ({})", taint.site.name(), line);
}

// How a mask goes wrong in this call. Nothing if no mask has any business there.
std::string_view misuse(const Taint& turn, Masking masking) {
  if (turn.family == Family::kExponential || turn.family == Family::kLogLikelihood ||
      turn.family == Family::kAttention) {
    return turn.values.has_nan ? "a row is masked completely" : "a target is masked";
  }
  if (masking != Masking::kYes) return {};
  if (turn.family == Family::kSum) return "Inf less Inf, as when a row is masked completely";
  if (turn.family == Family::kProduct) return "0 times Inf";
  return is_hidden_code(turn) ? "a row may be masked completely" : "";
}

// Masks are negated, scaled and added on purpose, so +Inf from those is not yet an accident.
bool is_turn(const Taint& taint) {
  const Family family = taint.family;
  const bool may_negate =
      family == Family::kMove || family == Family::kSum || family == Family::kProduct;
  return taint.values.has_nan || (!taint.values.is_only_negative && !may_negate);
}

// A birth, without its words and its way. A large job may have too many to spell all out.
struct Candidate {
  size_t origin;
  Harm harm;
  const Taint* blamed;
  size_t start;                   // Its number.
  const Taint* hooked = nullptr;  // Whose gradient it changes, if it is a hook.
  std::vector<int64_t> also_ranks;

  const Site& site() const { return blamed->site; }
  std::string_view module() const { return (hooked != nullptr ? hooked : blamed)->site.module(); }
};

bool is_hook(const Taint& taint) {
  return taint.site.phase == Phase::kBackward && taint.site.module().empty() &&
         taint.site.forward().empty() &&
         (taint.maker == Maker::kCall || taint.maker == Maker::kConstant);
}

// What goes wrong in a module's backward shows both in its own record and in its parameters'.
void drop_echoes(std::vector<Candidate>& births) {
  const auto is_echo = [](const Candidate& birth) {
    return parse_name(birth.site().name()).kind == RecordKind::kParameterGradients;
  };
  std::set<std::pair<int64_t, std::string_view>> modules;
  for (const Candidate& birth : births) {
    if (birth.site().phase == Phase::kBackward && !is_echo(birth))
      modules.emplace(birth.site().rank, birth.module());
  }
  std::erase_if(births, [&](const Candidate& birth) {
    return is_echo(birth) && modules.contains({birth.site().rank, birth.module()});
  });
}

// The same line in the same module, run again, or the same optimizer at another parameter.
bool repeats(const Site& site, const Site& other) {
  if (site.op() != other.op()) return false;
  return site.phase == Phase::kOptimizer ||
         (site.module() == other.module() && site.source().file == other.source().file &&
          site.source().line == other.source().line);
}

bool may_follow_from(const Candidate& later, const Candidate& earlier, bool sees_exchanges) {
  const Taint& own = *later.blamed;
  const Site& other = earlier.site();
  const bool is_later = other.order < own.site.order;
  if (other.rank == own.site.rank) {
    return own.site.forward() == other.name() || repeats(own.site, other) ||
           (own.maker == Maker::kUnseen && is_later);
  }
  const bool may_hide_exchange = is_hidden_code(own) || own.family == Family::kContraction;
  return is_later && (own.maker == Maker::kAbsentRank || (!sees_exchanges && may_hide_exchange));
}

std::vector<Candidate> each_once(std::vector<Candidate> all, bool sees_exchanges) {
  std::ranges::stable_sort(all, {}, [](const Candidate& birth) {
    return std::tuple(birth.blamed->maker == Maker::kAbsentRank, birth.site().step, birth.harm,
                      time_of(*birth.blamed));
  });
  drop_echoes(all);
  std::vector<Candidate> kept;
  for (Candidate& birth : all) {
    const auto explains = [&](const Candidate& other) {
      return may_follow_from(birth, other, sees_exchanges);
    };
    if (std::ranges::any_of(kept, explains)) continue;
    const auto twin = std::ranges::find_if(
        kept, [&](const Candidate& other) { return other.site().name() == birth.site().name(); });
    if (twin != kept.end()) {
      if (std::ranges::count(twin->also_ranks, birth.site().rank) == 0) {
        twin->also_ranks.push_back(birth.site().rank);
      }
    } else if (kept.size() < kMostBirths) {
      kept.push_back(std::move(birth));
    }
  }
  return kept;
}

class Blamer {
 public:
  Blamer(const Taints& taints, std::span<const Symptom> symptoms)
      : taints_(taints), suspicions_(taints.size()) {
    weigh(symptoms);
    for (const Symptom& symptom : symptoms) {
      if (!is_benign(symptom)) harmed_[symptom.harm].push_back(symptom.taint);
    }
  }

  Blame run(bool sees_exchanges) {
    std::map<size_t, Harm> origins;
    std::set<size_t> applied;
    for (const auto& [harm, starts] : harmed_) {
      for (const size_t origin : follow(starts, trails_[harm])) {
        if (harm == Harm::kUpdate || harm == Harm::kState) applied.insert(origin);
        origins.try_emplace(origin, harm);
      }
    }
    Blame result;
    std::vector<Candidate> candidates;
    for (const auto& [origin, harm] : origins) {
      if (taints_[origin].is_scaled_overflow && !applied.contains(origin)) {
        result.scaled = std::min(result.scaled, origin);
      } else {
        candidates.push_back(candidate_at(origin, harm));
      }
    }
    for (const Candidate& kept : each_once(std::move(candidates), sees_exchanges))
      result.births.push_back(birth_of(kept));
    return result;
  }

 private:
  // For each taint, the next towards the nearest symptom, which has kNone.
  using Trail = std::vector<size_t>;
  static constexpr size_t kOffTrail = kNone - 1;

  // Links across ranks may point forwards and form cycles, so this runs to a fixed point.
  void weigh(std::span<const Symptom> symptoms) {
    std::vector<std::vector<size_t>> heirs(taints_.size());
    std::vector<bool> is_reached(taints_.size());
    std::vector<size_t> reached;
    const auto reach = [&](size_t taint) {
      if (!is_reached[taint]) reached.push_back(taint);
      is_reached[taint] = true;
    };
    for (const Symptom& symptom : symptoms) reach(symptom.taint);
    std::vector<size_t> work;
    for (size_t at = 0; at < reached.size(); ++at) {  // NOLINT(modernize-loop-convert): it grows.
      const size_t taint = reached[at];
      for (const size_t source : taints_[taint].sources) {
        reach(source);
        heirs[source].push_back(taint);
      }
      if (!taints_[taint].sources.empty()) continue;
      suspicions_[taint] = suspicion_at_birth(taints_[taint]);
      work.push_back(taint);
    }
    while (!work.empty()) {
      const size_t taint = work.back();
      work.pop_back();
      for (const size_t heir : heirs[taint]) {
        Suspicion passed = suspicion(taint);
        if (passed != Suspicion::kGarbage && is_turn(taints_[heir])) passed = Suspicion::kAccident;
        if (suspicions_[heir] >= passed) continue;
        suspicions_[heir] = passed;
        work.push_back(heir);
      }
    }
  }

  Suspicion suspicion(size_t taint) const {
    return suspicions_[taint].value_or(Suspicion::kAccident);
  }

  // A program may return a mask, or a buffer that it has filled in part, and keep any constant.
  bool is_benign(const Symptom& symptom) const {
    if (symptom.harm != Harm::kOutput && symptom.harm != Harm::kResult) return false;
    const Suspicion level = suspicion(symptom.taint);
    const Handling handling = taints_[symptom.taint].handling;
    return level == Suspicion::kMask || level == Suspicion::kPerhapsMask ||
           handling == Handling::kIdle ||
           (handling == Handling::kPlaced && symptom.harm == Harm::kResult);
  }

  std::vector<size_t> likeliest_sources(const Taint& taint) const {
    // NaN is what spreads as NaN, even if it is garbage beside a mask.
    const auto rank = [&](size_t source) {
      const Suspicion level = suspicion(source);
      const bool explains_nan = taint.values.has_nan && taints_[source].values.has_nan;
      return std::tuple(level == Suspicion::kAccident, explains_nan, level);
    };
    std::vector<size_t> sources = taint.sources;
    const auto best = rank(std::ranges::max(sources, {}, rank));
    std::erase_if(sources, [&](size_t source) { return rank(source) < best; });
    return sources;
  }

  // Returns the origins.
  std::vector<size_t> follow(const std::vector<size_t>& starts, Trail& trail) const {
    trail.assign(taints_.size(), kOffTrail);
    std::vector<size_t> queue;
    const auto visit = [&](size_t taint, size_t next) {
      if (trail[taint] != kOffTrail) return;
      trail[taint] = next;
      queue.push_back(taint);
    };
    for (const size_t start : starts) visit(start, kNone);
    std::vector<size_t> origins;
    for (size_t at = 0; at < queue.size(); ++at) {  // NOLINT(modernize-loop-convert): it grows.
      const size_t taint = queue[at];
      if (taints_[taint].sources.empty()) {
        origins.push_back(taint);
        continue;
      }
      const size_t next = taints_[taint].maker == Maker::kCrowd ? trail[taint] : taint;
      for (const size_t source : likeliest_sources(taints_[taint])) visit(source, next);
    }
    // Ranks whose tensors look alike may each seem to have them from the other.
    if (origins.empty()) {
      origins.push_back(
          std::ranges::min(queue, {}, [&](size_t taint) { return time_of(taints_[taint]); }));
    }
    return origins;
  }

  // The first on the way from this one, or kNone.
  template <typename Test>
  size_t first_on_way(size_t taint, Harm harm, Test test) const {
    const Trail& trail = trails_.at(harm);
    while (taint != kNone && !test(taints_[taint])) taint = trail[taint];
    return taint;
  }

  std::vector<const Taint*> way_from(size_t start, Harm harm) const {
    std::vector<const Taint*> way;
    for (size_t taint = start; taint != kNone; taint = trails_.at(harm)[taint]) {
      // A record whose input no other made has two taints.
      if (way.empty() || time_of(*way.back()) != time_of(taints_[taint]))
        way.push_back(&taints_[taint]);
    }
    return way;
  }

  // Where a mask goes wrong, if this is one and it does.
  size_t misused_at(size_t origin, Harm harm) const {
    const Masking masking = taints_[origin].masking;
    const size_t turn = masking == Masking::kNo ? kNone : first_on_way(origin, harm, is_turn);
    return turn != kNone && !misuse(taints_[turn], masking).empty() ? turn : kNone;
  }

  Candidate candidate_at(size_t origin, Harm harm) const {
    const Taint& first = taints_[origin];
    size_t start = misused_at(origin, harm);
    if (start == kNone) {
      const size_t next = trails_.at(harm)[origin];
      const bool is_masked_too_late = next != kNone && first.maker == Maker::kCall &&
                                      taints_[next].site.forward() == first.site.name();
      start = is_masked_too_late ? next : origin;
    }
    Candidate candidate{origin, harm, &taints_[start], start};
    // A hook on a gradient runs in no module. It is put with the one whose gradient it changes.
    if (is_hook(taints_[start])) {
      const std::vector<const Taint*> way = way_from(start, harm);
      const auto user = std::ranges::find_if(
          way, [](const Taint* taint) { return !taint->site.module().empty(); });
      if (user != way.end()) candidate.hooked = *user;
    }
    return candidate;
  }

  std::string message_of(const Candidate& candidate) const {
    const Taint& first = taints_[candidate.origin];
    const Taint& taint = *candidate.blamed;
    if (misused_at(candidate.origin, candidate.harm) != kNone) {
      return fmt::format("{}{} made {} from a mask of -Inf: {}. The mask is first seen at {}.",
                         taint.maker == Maker::kUnseen ? "The code before " : "", taint.site.name(),
                         taint.values.text(), misuse(taint, first.masking), place_of(first));
    }
    if (&taint != &first) {
      return fmt::format(
          "The backward of {} made {}, because its forward result is not finite. Masking that "
          "result afterwards does not protect the gradient; mask the input. {}",
          first.site.op(), taint.values.text(), first.story);
    }
    const size_t nan = first_on_way(candidate.origin, candidate.harm,
                                    [](const Taint& later) { return later.values.has_nan; });
    if (nan == kNone || nan == candidate.origin) return first.story;
    return fmt::format("{} It turns into NaN at {}.", first.story, place_of(taints_[nan]));
  }

  Birth birth_of(const Candidate& candidate) const {
    const Taint& taint = *candidate.blamed;
    Birth birth{finding_at(taint.site, kind_of(taint), message_of(candidate)), candidate.harm};
    std::vector<Exhibit>& exhibits = birth.finding.exhibits = taint.itself;
    exhibits.insert(exhibits.end(), taint.saved.begin(), taint.saved.end());
    for (const Taint* next : way_from(candidate.start, candidate.harm)) birth.way.push_back(*next);
    birth.also_ranks = candidate.also_ranks;
    birth.finding.module = candidate.module();
    if (candidate.hooked != nullptr) {
      birth.finding.message += fmt::format(
          " It ran in the backward pass, as a hook does, on the gradient that goes to {}.",
          candidate.hooked->site.name());
    }
    return birth;
  }

  const Taints& taints_;
  std::vector<std::optional<Suspicion>> suspicions_;
  std::map<Harm, Trail> trails_;
  std::map<Harm, std::vector<size_t>> harmed_;
};

}  // namespace

Blame blame(const Taints& taints, std::span<const Symptom> symptoms, bool sees_exchanges) {
  if (symptoms.empty()) return {};
  return Blamer(taints, symptoms).run(sees_exchanges);
}

}  // namespace tensorprobe
