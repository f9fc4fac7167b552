#include "tensorprobe/capture/live/call_pair.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tensorprobe {
namespace {

bool is_input_tensor(const Leaf& leaf) { return !leaf.is_output && leaf.tensor != nullptr; }
bool is_argument(const Leaf& leaf) { return !leaf.is_output && leaf.argument != nullptr; }

// `hint` is where it most likely is, which keeps a call of a thousand tensors from being quadratic.
const Leaf* at_slot(Leaves leaves, const Leaf& wanted, size_t hint) {
  if (hint < leaves.size() && leaves[hint].slot == wanted.slot) return &leaves[hint];
  const auto found = std::ranges::find(leaves, wanted.slot, &Leaf::slot);
  return found == leaves.end() ? nullptr : &*found;
}

TensorPair paired(const Leaf& target, const Leaf& golden) {
  return {&target, golden.tensor, measure(*target.tensor, *golden.tensor, nullptr)};
}

std::vector<TensorPair> pair_by_slot(Leaves target, Leaves golden, bool of_outputs) {
  std::vector<TensorPair> pairs;
  for (size_t index = 0; index < target.size(); ++index) {
    const Leaf& leaf = target[index];
    if (leaf.tensor == nullptr || leaf.is_output != of_outputs) continue;
    const Leaf* other = at_slot(golden, leaf, index);
    if (other != nullptr && other->tensor != nullptr) pairs.push_back(paired(leaf, *other));
  }
  return pairs;
}

// Nothing unless both are floats.
std::optional<double> relative_gap(const Json& target, const Json& golden) {
  const double* t = std::get_if<double>(target["value"].number());
  const double* g = std::get_if<double>(golden["value"].number());
  if (t == nullptr || g == nullptr) return std::nullopt;
  if (*t == *g || (std::isnan(*t) && std::isnan(*g))) return 0;
  const double gap = std::abs(*t - *g) / std::max(std::abs(*t), std::abs(*g));
  return std::isfinite(gap) ? gap : 1;
}

}  // namespace

bool TensorPair::is_same() const {
  const TensorInfo& own = *target->tensor;
  if (own.dtype != golden->dtype || own.shape != golden->shape) return false;
  return count_of(own) == 0 || (!own.checksum.empty() && own.checksum == golden->checksum);
}

std::optional<std::vector<TensorPair>> pair_inputs(Leaves target, Leaves golden) {
  const auto count = std::ranges::count_if(target, is_input_tensor);
  if (count != std::ranges::count_if(golden, is_input_tensor)) return std::nullopt;
  std::vector<TensorPair> pairs = pair_by_slot(target, golden, false);
  if (std::ssize(pairs) == count) return pairs;
  pairs.clear();
  auto other = golden.begin();
  for (const Leaf& leaf : target) {
    if (!is_input_tensor(leaf)) continue;
    other = std::find_if(other, golden.end(), is_input_tensor);
    pairs.push_back(paired(leaf, *other++));
  }
  return pairs;
}

std::vector<TensorPair> pair_outputs(Leaves target, Leaves golden) {
  return pair_by_slot(target, golden, true);
}

std::string other_argument(Leaves target, Leaves golden, double noise, bool is_strict) {
  for (size_t index = 0; index < target.size(); ++index) {
    const Leaf& leaf = target[index];
    if (!is_argument(leaf)) continue;
    const Json& own = *leaf.argument;
    const Leaf* other = at_slot(golden, leaf, index);
    if (other == nullptr || other->argument == nullptr) {
      if (!is_strict || own.is_null()) continue;
      return fmt::format("{} is {}, and was not given", leaf.slot, argument_text(own));
    }
    const Json& theirs = *other->argument;
    if (!is_strict && (own["value"].is_null() || theirs["value"].is_null())) continue;
    const std::optional<double> gap = relative_gap(own, theirs);
    if (gap ? *gap <= noise : own == theirs) continue;
    return fmt::format("{} is {}, not {}", leaf.slot, argument_text(own), argument_text(theirs));
  }
  for (size_t index = 0; is_strict && index < golden.size(); ++index) {
    const Leaf& leaf = golden[index];
    if (is_argument(leaf) && !leaf.argument->is_null() && at_slot(target, leaf, index) == nullptr) {
      return fmt::format("{} is not given, and was {}", leaf.slot, argument_text(*leaf.argument));
    }
  }
  return {};
}

double argument_error(Leaves target, Leaves golden) {
  double error = 0;
  for (size_t index = 0; index < target.size(); ++index) {
    const Leaf* other =
        is_argument(target[index]) ? at_slot(golden, target[index], index) : nullptr;
    if (other == nullptr || other->argument == nullptr) continue;
    error = std::max(error, relative_gap(*target[index].argument, *other->argument).value_or(0));
  }
  return error;
}

std::string difference_text(const TensorPair& pair) {
  const TensorInfo& own = *pair.target->tensor;
  const std::string& slot = pair.target->slot;
  const Measurement& measured = pair.measured;
  if (own.shape != pair.golden->shape) {
    return fmt::format("{} has the shape {}, not {}", slot, shape_text(own.shape),
                       shape_text(pair.golden->shape));
  }
  if (measured.mismatch == Mismatch::kNonFinite) return slot + " differs in its NaNs or Infs";
  if (measured.mismatch == Mismatch::kMask) return slot + " is masked in other places";
  const std::string dtypes = own.dtype == pair.golden->dtype
                                 ? ""
                                 : fmt::format(" ({}, not {})", own.dtype, pair.golden->dtype);
  if (measured.method == Method::kSketch && measured.error() > 0) {
    return fmt::format("{} has a relative error of {:.2g}{}", slot, measured.error(), dtypes);
  }
  return fmt::format("{} has another checksum{}", slot, dtypes);
}

}  // namespace tensorprobe
