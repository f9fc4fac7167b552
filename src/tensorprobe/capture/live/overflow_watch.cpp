#include "tensorprobe/capture/live/overflow_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/capture/live/operator_model.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/recording/compiled_names.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

bool is_finite(const TensorInfo& tensor) { return tensor.nan_count + tensor.inf_count == 0; }

bool has_only_minus_inf(const TensorInfo& tensor) {
  return tensor.nan_count == 0 && tensor.inf_count > 0 && to_double(*tensor.max) < INFINITY;
}

// The dtype's minimum or the like, beside ordinary numbers. A sum or a cast may turn it into -Inf.
bool is_finite_mask(const TensorInfo& tensor) {
  if (!tensor.min || !is_finite(tensor)) return false;
  const double least = to_double(*tensor.min);
  return (least <= -1e9 || (least < 0 && tensor.masked_count > 0)) &&
         to_double(*tensor.max) < -least / 100;
}

uint64_t key_of(const TensorInfo& tensor) {
  uint64_t key = 0;
  for (const auto* sketch : {&tensor.sketch, &tensor.positions}) {
    for (const double bucket : *sketch) key = mixed(key, std::bit_cast<uint64_t>(bucket));
  }
  return key;
}

// Null unless the call takes exactly one tensor.
const Leaf* only_input(const std::vector<Leaf>& all) {
  const auto is_input = [](const Leaf& leaf) { return !leaf.is_output && leaf.tensor != nullptr; };
  return std::ranges::count_if(all, is_input) == 1 ? &*std::ranges::find_if(all, is_input)
                                                   : nullptr;
}

std::string census(const Leaf& leaf) {
  const TensorInfo& tensor = *leaf.tensor;
  std::string text = tensor.nan_count > 0 ? fmt::format("{} NaN", tensor.nan_count) : "";
  if (tensor.inf_count > 0) {
    text += fmt::format("{}{} Inf", text.empty() ? "" : " and ", tensor.inf_count);
  }
  return fmt::format("{} in {} ({}, {})", text, leaf.slot, tensor.dtype, shape_text(tensor.shape));
}

}  // namespace

// What a call's inputs hold.
struct OverflowWatch::Given {
  Nature nature;
  bool has_tensor = false;
  bool has_fault = false;
  bool has_mask = false;       // What may rightly give -Inf,
  bool has_plus_mask = false;  // or +Inf.
  bool has_finite_mask = false;
  bool has_special_argument = false;
  const Leaf* stray = nullptr;  // An input that is unset or of unknown origin.
  Origin stray_origin = Origin::kUnknown;

  bool only_places() const {
    return nature == Nature::kPlaces || (nature == Nature::kComputes && !has_tensor);
  }
  bool may_enlarge_mask() const {
    return has_finite_mask && (nature == Nature::kPlaces || nature == Nature::kAdds);
  }
};

void OverflowWatch::begin_step() {
  faulty_calls_.clear();
  from_integers_.clear();
  has_caught_ = false;
}

bool OverflowWatch::is_from_integers(const TensorInfo& tensor) const {
  return rounding_of(tensor) == 0 || from_integers_.find(producer_of(tensor)) != nullptr;
}

void OverflowWatch::follow_integers(const Record& record, const std::vector<Leaf>& all) {
  bool has_input = false;
  for (const Leaf& leaf : all) {
    if (leaf.is_output || leaf.tensor == nullptr) continue;
    if (!is_from_integers(*leaf.tensor)) return;
    has_input = true;
  }
  if (has_input) from_integers_.set(record.name, true);
}

void OverflowWatch::follow_unset(const std::vector<Leaf>& all) {
  const Leaf* input = only_input(all);
  const Origin* origin = input != nullptr ? origins_.find(key_of(*input->tensor)) : nullptr;
  if (origin == nullptr || *origin != Origin::kUnset) return;
  for (const Leaf& leaf : all) {
    if (leaf.is_output && leaf.tensor != nullptr)
      origins_.set(key_of(*leaf.tensor), Origin::kUnset);
  }
}

Origin OverflowWatch::origin_of(const TensorInfo& tensor, const Record& record) const {
  if (const Origin* known = origins_.find(key_of(tensor))) return *known;
  if (has_only_minus_inf(tensor) && !record.is_gradient) return Origin::kMask;
  // Autograd's sums of gradients, for one, have no records.
  return has_caught_ ? Origin::kFault : Origin::kUnknown;
}

OverflowWatch::Given OverflowWatch::survey(const Record& record,
                                           const std::vector<Leaf>& all) const {
  Given given{.nature = nature_of(record), .has_fault = faulty_calls_.contains(record.forward)};
  // That of a boolean is a mask. That of a position, as in T5's buckets, is meant to be dropped.
  const bool is_logarithm = record.op.ends_with(".log") || record.op.ends_with(".log2");
  // The gradient of a copy may be a sum.
  if (record.is_gradient && given.nature != Nature::kOpaque) given.nature = Nature::kComputes;
  for (const Leaf& leaf : all) {
    if (leaf.is_output || leaf.slot == "kwargs.out" || leaf.slot.starts_with("kwargs.out."))
      continue;
    if (leaf.tensor == nullptr) {
      const Number* number = (*leaf.argument)["value"].number();
      const double value = number != nullptr ? to_double(*number) : 0;
      given.has_special_argument |= !std::isfinite(value);
      given.has_mask |= std::isinf(value);
      continue;
    }
    const TensorInfo& tensor = *leaf.tensor;
    given.has_tensor = true;
    given.has_finite_mask |= is_finite_mask(tensor);
    given.has_mask |= is_logarithm && is_from_integers(tensor);
    const Origin origin = origin_of(tensor, record);
    // Finite rubbish matters only to a cast, which may make an Inf of it.
    const bool is_cast_rubbish =
        origin == Origin::kUnset && given.nature == Nature::kPlaces && &leaf == only_input(all);
    if (is_finite(tensor) && !is_cast_rubbish) continue;
    given.has_fault |= origin == Origin::kFault;
    given.has_mask |= origin == Origin::kMask;
    given.has_plus_mask |= origin == Origin::kMask && !has_only_minus_inf(tensor);
    if (origin == Origin::kUnset || origin == Origin::kUnknown) {
      given.stray = &leaf;
      given.stray_origin = origin;
    }
  }
  return given;
}

std::optional<Origin> OverflowWatch::explain(const Call& call, const Given& given,
                                             const TensorInfo& result) const {
  const Record& record = call.record;
  if (given.nature == Nature::kAllocates) return Origin::kUnset;
  if (given.has_fault) return Origin::kFault;
  const bool passes_on = call.has_children || record.kind == RecordKind::kParameterGradients;
  if (passes_on) {
    if (const Origin* known = origins_.find(key_of(result))) return *known;
    if (has_caught_) return Origin::kFault;
  }
  if (given.only_places()) {
    // A mask is often written into an empty tensor.
    const bool is_asked_for =
        given.has_special_argument || (given.has_mask && has_only_minus_inf(result));
    if (is_asked_for && result.nan_count == 0) return Origin::kMask;
    if (given.stray != nullptr) return given.stray_origin;
    if (is_asked_for) return Origin::kUnset;
  }
  // A kernel may fill only a part of its buffer.
  const TensorInfo* buffer = given.stray != nullptr ? given.stray->tensor : nullptr;
  if (given.nature == Nature::kOpaque && record.written > 0 && buffer != nullptr &&
      buffer->shape == result.shape && result.nan_count <= buffer->nan_count &&
      result.inf_count <= buffer->inf_count) {
    return given.stray_origin;
  }
  if (result.nan_count > 0 || record.is_gradient) return std::nullopt;
  // A mask may have been made where no call is seen: inside a module, or on another rank.
  const bool hides_calls =
      (given.nature == Nature::kOpaque &&
       (record.kind == RecordKind::kModule || names_compiled_code(record.name))) ||
      given.nature == Nature::kExchanges;
  const bool is_mask = has_only_minus_inf(result)
                           ? given.has_mask || given.may_enlarge_mask() || hides_calls
                           : given.has_plus_mask;
  return is_mask ? std::optional(Origin::kMask) : std::nullopt;
}

std::optional<Catch> OverflowWatch::judge(const Call& call) {
  const Record& record = call.record;
  const std::vector<Leaf> all = leaves(record);
  const auto is_special = [](const Leaf& leaf) {
    return leaf.tensor != nullptr && !is_finite(*leaf.tensor);
  };
  const Nature nature = nature_of(record);
  const bool allocates = nature == Nature::kAllocates;
  if (record.kind == RecordKind::kCall && nature != Nature::kOpaque) follow_integers(record, all);
  if (!allocates && !call.is_saturated && std::ranges::none_of(all, is_special)) {
    if (nature == Nature::kPlaces) follow_unset(all);
    return std::nullopt;
  }

  const Given given = survey(record, all);
  const Leaf* made = nullptr;
  for (const Leaf& leaf : all) {
    if (!leaf.is_output || leaf.tensor == nullptr || !(allocates || is_special(leaf))) continue;
    const std::optional<Origin> origin = explain(call, given, *leaf.tensor);
    if (!origin && made == nullptr) made = &leaf;
    if (origin.value_or(Origin::kFault) == Origin::kFault) faulty_calls_.insert(record.name);
    origins_.set(key_of(*leaf.tensor), origin.value_or(Origin::kFault));
  }
  if (given.has_fault) faulty_calls_.insert(record.name);

  if (made == nullptr) {
    const bool is_meant = given.may_enlarge_mask() ||
                          (given.only_places() && (given.stray != nullptr || given.has_mask));
    if (!call.is_saturated || is_meant) return std::nullopt;
    return Catch(call, "saturated", "raised the device's overflow flag: a result was clamped");
  }
  has_caught_ = true;
  if (record.kind == RecordKind::kParameterGradients || given.nature == Nature::kExchanges) {
    return Catch(call, "received",
                 "has " + census(*made) + " that no checked call of this rank made");
  }
  if (given.stray == nullptr) return Catch(call, "made", "made " + census(*made));
  return Catch(call, "received",
               fmt::format("computed with {}, which {}", census(*given.stray),
                           given.stray_origin == Origin::kUnset ? "was never given a value"
                                                                : "no checked call made"));
}

}  // namespace tensorprobe
