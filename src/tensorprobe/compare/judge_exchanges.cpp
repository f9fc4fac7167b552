// The Judge on what a rank sends and receives.

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensorprobe/compare/judge.h"

namespace tensorprobe {
namespace {

// Noise seldom grows beyond this many times the root of the coarsest rounding, kinks included.
constexpr double kMostForeignNoise = 3;

}  // namespace

void Judge::send(const Exchange& exchange) {
  // What has no known origin may carry any earlier cause.
  if (!inputs_.is_tainted() && inputs_.roughness == kFaultRoughness) inputs_.cause = history_.cause;
  Stop& stop = stops_.emplace_back(stop_at(pair_, exchange, inputs_));
  stop.claims = court_.claims.size();
  stop.findings = court_.claims.findings();
}

void Judge::receive(const Exchange& exchange) {
  Receipt& receipt = stops_.back().receipt.emplace();
  receipt.was_tainted = inputs_.is_tainted();
  receipt.differs = std::ranges::any_of(exchange.received, [&](size_t leaf) {
    return pair_.cell({exchange.node, leaf}).measurement.differs;
  });
  if (is_learning_) {
    receipt.assumed = {.level = inputs_.noise.level, .is_whole = false};
  } else if (stops_.size() <= court_.brief.size()) {
    receipt.assumed = court_.brief[stops_.size() - 1];
  } else {
    presume(exchange, receipt);
  }
  delivery_ = receipt.assumed;
  if (delivery_->is_tainted) receipt.cause = court_.claims.add_foreign();
  inputs_.merge({.roughness = delivery_->roughness,
                 .cause = receipt.cause,
                 .is_flipped = delivery_->is_flipped});
  if (inputs_.is_tainted()) note_use(inputs_.cause);
}

// The senders are taken to account for the results: by their noise, or by a cause where the results
// are too far off for noise. The receipt says what the settlement has to check.
void Judge::presume(const Exchange& exchange, Receipt& receipt) const {
  Delivery& assumed = receipt.assumed;
  assumed = {.level = inputs_.noise.level,
             .roughness = inputs_.roughness,
             .is_flipped = inputs_.is_flipped};
  bool is_far_off = false;
  for (const size_t leaf : exchange.received) {
    const Port port{exchange.node, leaf};
    const Measurement& measured = pair_.cell(port).measurement;
    if (!measured.is_known() || (!measured.differs && measured.mismatch == Mismatch::kNo)) continue;
    if (measured.mismatch != Mismatch::kNo || is_strict(port) || tolerance_.is_discrete(port)) {
      receipt.unexplained = std::numeric_limits<double>::infinity();
      receipt.may_be_foreign_noise = false;
      is_far_off = true;
      continue;
    }
    assumed.distance = std::max(assumed.distance, 2 * measured.distance);
    Expectation expected = tolerance_.of_result(port);
    const auto fails = [&] { return !(measured.distance <= tolerance_.limit(port, expected)); };
    // A good run may tighten the limit.
    if (!fails() && court_.criteria.noise_run.empty()) continue;
    receipt.unexplained = std::max(receipt.unexplained, measured.distance);
    expected.add(tolerance_.foreign_noise() * measured.size);
    receipt.may_be_foreign_noise = receipt.may_be_foreign_noise && !fails();
    expected.allow(kMostForeignNoise * std::sqrt(tolerance_.precision().coarsest()) *
                   measured.size);
    is_far_off = is_far_off || fails();
  }
  if (!is_far_off) return;
  assumed.is_tainted = !receipt.was_tainted;
  assumed.roughness = kFaultRoughness;
}

}  // namespace tensorprobe
