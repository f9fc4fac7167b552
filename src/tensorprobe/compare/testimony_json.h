#pragma once

// What compare's workers tell each other, and keep for a rerun; see cluster/wire.h.

#include "tensorprobe/cluster/wire.h"
#include "tensorprobe/compare/hearing.h"

namespace tensorprobe {

auto wire_fields(Wired<Delivery> auto& delivery) {
  return std::tie(delivery.distance, delivery.level, delivery.roughness, delivery.is_tainted,
                  delivery.is_flipped, delivery.is_whole);
}

auto wire_fields(Wired<Precedent> auto& precedent) {
  return std::tie(precedent.label, precedent.standing, precedent.merged);
}

Json to_wire_json(const Testimony& testimony);
void from_wire_json(const Json& json, Testimony& testimony);

Json to_wire_json(const Past& past);
void from_wire_json(const Json& json, Past& past);

// All of the criteria that the judgement of a rank depends on, but for the paths.
std::string rules_of(const Criteria& criteria);

}  // namespace tensorprobe
