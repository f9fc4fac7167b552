#include "tensorprobe/nan/nan_blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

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
  const std::string line = short_location(taint.site.source);
  return line.empty() ? taint.site.name : fmt::format("{} ({})", taint.site.name, line);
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

// A hook on a gradient runs in no module. It is put with the one whose gradient it changes.
void place_hook(Birth& birth) {
  const Taint& first = birth.way.front();
  if (first.site.phase != Phase::kBackward || !first.site.module.empty() ||
      !first.forward.empty() || (first.maker != Maker::kCall && first.maker != Maker::kConstant))
    return;
  const auto user = std::ranges::find_if(
      birth.way, [](const Taint& taint) { return !taint.site.module.empty(); });
  if (user == birth.way.end()) return;
  birth.finding.module = user->site.module;
  birth.finding.message +=
      fmt::format(" It ran in the backward pass, as a hook does, on the gradient that goes to {}.",
                  user->site.name);
}

// What goes wrong in a module's backward shows both in its own record and in its parameters'.
void drop_echoes(std::vector<Birth>& births) {
  const auto is_echo = [](const Finding& finding) {
    return parse_name(finding.name).kind == RecordKind::kParameterGradients;
  };
  std::set<std::pair<int64_t, std::string>> modules;
  for (const Birth& birth : births) {
    const Finding& finding = birth.finding;
    if (finding.phase == Phase::kBackward && !is_echo(finding))
      modules.emplace(finding.rank, finding.module);
  }
  std::erase_if(births, [&](const Birth& birth) {
    return is_echo(birth.finding) && modules.contains({birth.finding.rank, birth.finding.module});
  });
}

// The same line in the same module, run again, or the same optimizer at another parameter.
bool repeats(const Site& site, const Site& other) {
  if (site.op != other.op) return false;
  return site.phase == Phase::kOptimizer ||
         (site.module == other.module && site.source.file == other.source.file &&
          site.source.line == other.source.line);
}

bool may_follow_from(const Birth& later, const Birth& earlier, bool sees_exchanges) {
  const Taint& own = later.way.front();
  const Site& other = earlier.way.front().site;
  const bool is_later = other.order < own.site.order;
  if (other.rank == own.site.rank) {
    return own.forward == other.name || repeats(own.site, other) ||
           (own.maker == Maker::kUnseen && is_later);
  }
  const bool may_hide_exchange = is_hidden_code(own) || own.family == Family::kContraction;
  return is_later && (own.maker == Maker::kAbsentRank || (!sees_exchanges && may_hide_exchange));
}

std::vector<Birth> each_once(std::vector<Birth> all, bool sees_exchanges) {
  std::ranges::stable_sort(all, {}, [](const Birth& birth) {
    return std::tuple(birth.way.front().maker == Maker::kAbsentRank, birth.finding.step, birth.harm,
                      time_of(birth.way.front()));
  });
  drop_echoes(all);
  std::vector<Birth> kept;
  for (Birth& birth : all) {
    const auto explains = [&](const Birth& other) {
      return may_follow_from(birth, other, sees_exchanges);
    };
    if (std::ranges::any_of(kept, explains)) continue;
    const auto twin = std::ranges::find(kept, birth.finding.name,
                                        [](const Birth& other) { return other.finding.name; });
    if (twin != kept.end()) {
      if (std::ranges::count(twin->also_ranks, birth.finding.rank) == 0) {
        twin->also_ranks.push_back(birth.finding.rank);
      }
    } else if (kept.size() < kMostBirths) {
      kept.push_back(std::move(birth));
    }
  }
  return kept;
}

class Blamer {
 public:
  Blamer(const Taints& taints, std::span<const Symptom> symptoms) : taints_(taints) {
    weigh(symptoms);
    for (const Symptom& symptom : symptoms) {
      if (!is_benign(symptom)) harmed_[symptom.harm].push_back(symptom.taint);
    }
  }

  Blame run(bool sees_exchanges) {
    std::map<size_t, Birth> by_origin;
    std::set<size_t> applied;
    for (const auto& [harm, starts] : harmed_) {
      const Trail trail = follow(starts);
      for (const size_t origin : trail.origins) {
        if (harm == Harm::kUpdate || harm == Harm::kState) applied.insert(origin);
        if (!by_origin.contains(origin)) by_origin.emplace(origin, birth_at(origin, harm, trail));
      }
    }
    Blame result;
    for (auto& [origin, birth] : by_origin) {
      if (taints_[origin].is_scaled_overflow && !applied.contains(origin)) {
        result.scaled = std::min(result.scaled, origin);
      } else {
        result.births.push_back(std::move(birth));
      }
    }
    result.births = each_once(std::move(result.births), sees_exchanges);
    return result;
  }

 private:
  struct Trail {
    std::unordered_map<size_t, size_t> next;  // Towards the nearest symptom, which has kNone.
    std::vector<size_t> origins;
  };

  // Links across ranks may point forwards and form cycles, so this runs to a fixed point.
  void weigh(std::span<const Symptom> symptoms) {
    std::unordered_map<size_t, std::vector<size_t>> heirs;
    std::vector<size_t> reached;
    const auto reach = [&](size_t taint) {
      if (heirs.try_emplace(taint).second) reached.push_back(taint);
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
        Suspicion passed = suspicions_[taint];
        if (passed != Suspicion::kGarbage && is_turn(taints_[heir])) passed = Suspicion::kAccident;
        const auto [entry, is_new] = suspicions_.try_emplace(heir, passed);
        if (!is_new && entry->second >= passed) continue;
        entry->second = passed;
        work.push_back(heir);
      }
    }
  }

  Suspicion suspicion(size_t taint) const {
    const auto found = suspicions_.find(taint);
    return found == suspicions_.end() ? Suspicion::kAccident : found->second;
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

  Trail follow(const std::vector<size_t>& starts) const {
    Trail trail;
    std::vector<size_t> queue;
    for (const size_t start : starts) {
      if (trail.next.try_emplace(start, kNone).second) queue.push_back(start);
    }
    for (size_t at = 0; at < queue.size(); ++at) {
      const size_t taint = queue[at];
      if (taints_[taint].sources.empty()) {
        trail.origins.push_back(taint);
        continue;
      }
      for (const size_t source : likeliest_sources(taints_[taint])) {
        if (trail.next.try_emplace(source, taint).second) queue.push_back(source);
      }
    }
    // Ranks whose tensors look alike may each seem to have them from the other.
    if (trail.origins.empty()) {
      trail.origins.push_back(
          std::ranges::min(queue, {}, [&](size_t taint) { return time_of(taints_[taint]); }));
    }
    return trail;
  }

  Birth birth_at(size_t origin, Harm harm, const Trail& trail) const {
    std::vector<size_t> way;
    for (size_t taint = origin; taint != kNone; taint = trail.next.at(taint)) way.push_back(taint);
    const Taint& first = taints_[origin];
    std::string message = first.story;
    auto blamed = way.begin();
    const auto turn = std::ranges::find_if(way, [&](size_t at) { return is_turn(taints_[at]); });
    if (first.masking != Masking::kNo && turn != way.end() &&
        !misuse(taints_[*turn], first.masking).empty()) {
      blamed = turn;
      const Taint& taint = taints_[*turn];
      message =
          fmt::format("{}{} made {} from a mask of -Inf: {}. The mask is first seen at {}.",
                      taint.maker == Maker::kUnseen ? "The code before " : "", taint.site.name,
                      taint.values.text(), misuse(taint, first.masking), place_of(first));
    } else if (way.size() > 1 && taints_[way[1]].forward == first.site.name &&
               first.maker == Maker::kCall) {
      ++blamed;
      message = fmt::format(
          "The backward of {} made {}, because its forward result is not finite. Masking that "
          "result afterwards does not protect the gradient; mask the input. {}",
          first.site.op, taints_[*blamed].values.text(), first.story);
    } else if (!first.values.has_nan) {
      const auto nan =
          std::ranges::find_if(way, [&](size_t at) { return taints_[at].values.has_nan; });
      if (nan != way.end())
        message += fmt::format(" It turns into NaN at {}.", place_of(taints_[*nan]));
    }
    const Taint& taint = taints_[*blamed];
    Birth birth{finding_at(taint.site, kind_of(taint), std::move(message)), harm};
    std::vector<Exhibit>& exhibits = birth.finding.exhibits = taint.itself;
    exhibits.insert(exhibits.end(), taint.saved.begin(), taint.saved.end());
    birth.way.reserve(static_cast<size_t>(way.end() - blamed));
    for (; blamed != way.end(); ++blamed) {
      // A record whose input no other made has two taints.
      const Taint& next = taints_[*blamed];
      if (birth.way.empty() || time_of(birth.way.back()) != time_of(next))
        birth.way.push_back(next);
    }
    place_hook(birth);
    return birth;
  }

  const Taints& taints_;
  std::unordered_map<size_t, Suspicion> suspicions_;
  std::map<Harm, std::vector<size_t>> harmed_;
};

}  // namespace

Blame blame(const Taints& taints, std::span<const Symptom> symptoms, bool sees_exchanges) {
  return Blamer(taints, symptoms).run(sees_exchanges);
}

}  // namespace tensorprobe
