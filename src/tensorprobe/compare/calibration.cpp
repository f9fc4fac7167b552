#include "tensorprobe/compare/calibration.h"

namespace tensorprobe {
namespace {

std::string key_of(const StepPair& pair, Port port) {
  return pair.golden_node(port.node)->record->name + "." + pair.golden_leaf(port)->slot;
}

}  // namespace

void Calibration::note(const StepPair& good, Port port, double distance, double expected) {
  seen_[key_of(good, port)] = {distance, expected, good.cell(port).measurement.differs,
                               good.leaf(port).tensor->dtype};
}

const Calibration::Seen* Calibration::find(const StepPair& pair, Port port) const {
  if (seen_.empty()) return nullptr;
  const auto found = seen_.find(key_of(pair, port));
  return found == seen_.end() ? nullptr : &found->second;
}

}  // namespace tensorprobe
