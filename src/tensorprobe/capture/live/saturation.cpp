#include "tensorprobe/capture/live/saturation.h"

#include <utility>

namespace tensorprobe {
namespace {

// The program's own reading or clearing of the flag.
bool handles_flag(const Call& call) { return call.stem.ends_with("_float_status"); }

// An optimizer's records are all open at once, and it may read the flag meanwhile.
bool computes_alone(const Call& call) {
  return call.record.kind == RecordKind::kCall || call.record.kind == RecordKind::kModule;
}

}  // namespace

void Saturation::enter(Call& call) {
  if (handles_flag(call)) return restore();
  const bool is_up = flag_->is_up();
  // It rose between two records, in code that only the record around them covers.
  if (is_up && !is_explained_ && call.parent && !call.record.is_gradient) {
    call.parent->is_saturated = true;
  }
  is_explained_ = is_up && !computes_alone(call);
  if (!is_up || is_explained_) return;
  flag_->lower();
  is_owed_ = true;
}

void Saturation::leave(Call& call) {
  const bool is_up = flag_->is_up();
  if (is_up && !is_explained_ && !handles_flag(call)) call.is_saturated = true;
  is_explained_ = is_up;
  is_owed_ = is_owed_ && !is_up;
  restore();
}

void Saturation::restore() {
  if (!flag_ || !std::exchange(is_owed_, false)) return;
  flag_->hoist();
  is_explained_ = true;
}

}  // namespace tensorprobe
