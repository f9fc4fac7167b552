#include "tensorprobe/compare/suspects.h"

#include <algorithm>

#include "tensorprobe/compare/circumstances.h"

namespace tensorprobe {

using enum Suspect::State;

Suspects::Suspects(StepPair& pair, History& history, Claims& claims, bool is_exact)
    : pair_(pair),
      history_(history),
      claims_(claims),
      is_exact_(is_exact),
      shows_all_uses_(shows_all_uses(pair.target) && pair.golden.trace().is_ours),
      has_earlier_cause_(history.cause != kNone) {}

size_t Suspects::open(Finding finding, Port port, bool is_result, bool knows_all_senders) {
  // One call in place of one other, on inputs that agree, is a true pair as well.
  const bool is_substitute = is_result && finding.kind == FindingKind::kDifferentCalls;
  const bool is_real =
      (pair_.alignment.is_certain[port.node] || is_substitute) && !may_heal(pair_, port);
  const bool is_delivered = is_result && pair_.target[port.node].family == Family::kCollective;
  all_.push_back(
      {std::move(finding), port, is_result, is_real, is_delivered && !knows_all_senders});
  return all_.size() - 1;
}

size_t Suspects::pending_in_backward() const {
  const bool is_pending =
      !all_.empty() && all_.back().is_open() && all_.back().finding.phase == Phase::kBackward;
  return is_pending ? all_.size() - 1 : kNone;
}

void Suspects::join(std::span<const Lineage> parts, Lineage& merged) {
  for (const Lineage& part : parts) {
    if (part.suspect == kNone || part.suspect == merged.suspect || !all_[part.suspect].is_open()) {
      continue;
    }
    if (all_[merged.suspect].is_open()) {
      clear(part.suspect);
    } else {
      merged.suspect = part.suspect;
    }
  }
}

Lineage Suspects::current(Lineage lineage) const {
  if (lineage.suspect != kNone && all_[lineage.suspect].state == kConfirmed) {
    lineage.cause = std::min(lineage.cause, all_[lineage.suspect].cause);
    lineage.roughness = kFaultRoughness;
    lineage.suspect = kNone;
  }
  return lineage;
}

bool Suspects::is_settled_at(Port port, size_t suspect) const {
  if (!pair_.alignment.is_certain[port.node] || may_heal(pair_, port)) return false;
  const Finding& finding = all_[suspect].finding;
  const Node& node = pair_.target[port.node];
  const Record& record = *node.record;
  const Node& call = node.forward == kNone ? node : pair_.target[node.forward];
  const FindingKind kind = finding.kind;
  const bool is_of_code = kind == FindingKind::kDifferentCalls || kind == FindingKind::kShape ||
                          kind == FindingKind::kArgument;
  const bool is_in_model =
      (record.kind == RecordKind::kCall || record.kind == RecordKind::kModule) &&
      !call.is_outside_modules() && node.family != Family::kCollective;
  const bool is_same_call =
      kind == FindingKind::kArgument && all_[suspect].port == port && node.family != Family::kMove;
  if (!is_of_code || !is_in_model || is_same_call || is_exact_) return true;
  const std::string module = pair_.alignment.target_paths(finding.module);
  const std::string here = pair_.alignment.target_paths(record.module);
  const bool is_its_end =
      record.kind == RecordKind::kModule && here == module && pair_.leaf(port).is_output;
  return is_its_end || !is_inside(here, module);
}

Standing Suspects::standing_of(const Suspect& suspect) const {
  const Finding& finding = suspect.finding;
  const Node& node = pair_.target[suspect.port.node];
  const bool is_delivered = node.family == Family::kCollective && suspect.is_result;
  const bool is_handed_on = finding.kind == FindingKind::kInput && pair_.rank > 0 &&
                            rounding_of(*pair_.leaf(suspect.port).tensor) > 0;
  if (finding.kind == FindingKind::kUnrecorded || suspect.has_unseen_sender || is_handed_on) {
    return Standing::kHearsay;
  }
  if (!shows_all_uses_ || finding.phase != Phase::kForward ||
      finding.kind == FindingKind::kWeights || is_delivered || is_exact_) {
    return Standing::kFirm;
  }
  return node.is_outside_modules() ? Standing::kSideline : Standing::kUnused;
}

void Suspects::confirm(size_t suspect) {
  Suspect& found = all_[suspect];
  found.state = kConfirmed;
  found.cause = claims_.add(found.finding, standing_of(found));
  pair_.cell(found.port).outcome = Outcome::kCause;
  const RecordPlace& place = found.finding.place;
  pair_.blamed.emplace_back(place.index + (place.is_golden ? pair_.target.size() : 0),
                            claims_.label(found.cause));
  if (claims_.matters(found.cause)) {
    history_.cause = std::min(history_.cause, found.cause);
  } else {
    history_.dormant_cause = found.cause;
  }
}

void Suspects::close(double rounding) {
  for (size_t index = 0; index < all_.size(); ++index) {
    // Nothing that was compared used its result, as with a loss. But its inputs did agree.
    const Suspect& suspect = all_[index];
    if (history_.cause == kNone && suspect.is_open() && (suspect.is_result || suspect.is_real)) {
      confirm(index);
    }
  }
  withdraw_harmless_causes(rounding);
}

// Other code may leave other values where nothing reads them, as in the rows of padding.
void Suspects::withdraw_harmless_causes(double rounding) {
  if (has_earlier_cause_ || history_.cause == kNone || is_exact_) return;
  const auto is_of_other_code = [](const Suspect& suspect) {
    return suspect.state != kConfirmed || (suspect.finding.kind == FindingKind::kDifferentCalls &&
                                           suspect.finding.phase == Phase::kForward);
  };
  const auto is_first = [&](const Suspect& suspect) { return suspect.cause == history_.cause; };
  // A cache hands the rows of padding on to the next step.
  const bool is_known = history_.harmless_causes.contains(history_.cause);
  if ((!is_known && std::ranges::none_of(all_, is_first)) ||
      !std::ranges::all_of(all_, is_of_other_code))
    return;
  const bool is_in_padding = padded_outputs_agree(pair_, rounding);
  if (!is_in_padding && !gradients_agree(pair_, rounding)) return;
  if (is_in_padding) history_.dormant_cause = history_.cause;
  for (const Suspect& suspect : all_) {
    if (suspect.state != kConfirmed) continue;
    history_.harmless_causes.insert(suspect.cause);
    pair_.cell(suspect.port).outcome = Outcome::kConsequence;
  }
  for (const size_t cause : history_.harmless_causes) claims_.withdraw(cause);
  history_.cause = kNone;
}

}  // namespace tensorprobe
