#pragma once

// All of a finding, to go from worker to worker; see cluster/wire.h. summary.json has less of it.

#include "tensorprobe/cluster/wire.h"
#include "tensorprobe/compare/finding.h"

namespace tensorprobe {

auto wire_fields(Wired<SourceLine> auto& source) {
  return std::tie(source.file, source.line, source.function, source.code);
}

auto wire_fields(Wired<RecordPlace> auto& place) {
  return std::tie(place.folder, place.index, place.is_golden);
}

auto wire_fields(Wired<SavedTensor> auto& tensor) { return std::tie(tensor.file, tensor.info); }

auto wire_fields(Wired<Exhibit> auto& exhibit) {
  return std::tie(exhibit.slot, exhibit.target, exhibit.golden);
}

// As a recording stores it.
Json to_wire_json(const TensorInfo& tensor);
void from_wire_json(const Json& json, TensorInfo& tensor);

Json to_wire_json(const Finding& finding);
void from_wire_json(const Json& json, Finding& finding);

}  // namespace tensorprobe
