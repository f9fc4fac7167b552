#include "tensorprobe/checkpoint/deviation.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensorprobe/checkpoint/weight_reader.h"
#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/kernels/difference.h"

namespace tensorprobe::checkpoint {
namespace {

long double squared(long double value) { return value * value; }

// Finds the worst element, and the box around all that differ.
class Locator {
 public:
  void add(const Box& box, const View& target, const View& golden) {
    widen(target, targets_);
    widen(golden, goldens_);
    const size_t parts = targets_.size() / static_cast<size_t>(element_count(box.shape));
    Shape rows = box.shape;
    const size_t length =
        rows.empty() ? parts : static_cast<size_t>(std::exchange(rows.back(), 1)) * parts;
    Shape row(rows.size());
    for (size_t start = 0; start < targets_.size(); start += length, advance(row, rows)) {
      const auto index = [&](size_t at) {
        Shape whole = box.origin;
        std::ranges::transform(whole, row, whole.begin(), std::plus());
        if (!whole.empty()) whole.back() += static_cast<int64_t>((at - start) / parts);
        return whole;
      };
      const Row found = scan(start, start + length);
      if (!found.first) continue;
      include(index(*found.first));
      include(index(found.last));
      if (found.worst)
        worst_ = {index(*found.worst), targets_[*found.worst], goldens_[*found.worst]};
    }
  }

  void finish(Deviation& deviation) const {
    deviation.worst = worst_;
    if (!worst_) return;
    deviation.region = {lowest_, highest_};
    for (size_t axis = 0; axis < lowest_.size(); ++axis) {
      deviation.region->shape[axis] -= lowest_[axis] - 1;
    }
  }

 private:
  struct Row {
    std::optional<size_t> first;
    size_t last = 0;
    std::optional<size_t> worst;  // If it is the worst so far.
  };

  Row scan(size_t start, size_t end) {
    Row row;
    for (size_t at = start; at < end; ++at) {
      const double t = targets_[at];
      const double g = goldens_[at];
      if (t == g || (std::isnan(t) && std::isnan(g))) continue;
      if (!row.first) row.first = at;
      row.last = at;
      const double error = std::isnan(t - g) ? INFINITY : std::abs(t - g);
      if (error <= largest_) continue;
      largest_ = error;
      row.worst = at;
    }
    return row;
  }

  void include(const Shape& index) {
    if (lowest_.empty()) lowest_ = highest_ = index;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      lowest_[axis] = std::min(lowest_[axis], index[axis]);
      highest_[axis] = std::max(highest_[axis], index[axis]);
    }
  }

  std::vector<double> targets_;
  std::vector<double> goldens_;
  double largest_ = 0;
  std::optional<Deviation::Element> worst_;
  Shape lowest_;
  Shape highest_;
};

}  // namespace

bool have_equal_values(const Weight& target, const Weight& golden) {
  return for_each_tile(target, golden, [](const Box& box, const View& t, const View& g) {
    const size_t bytes = static_cast<size_t>(element_count(box.shape)) * traits(t.dtype).size;
    if (t.dtype == g.dtype && std::memcmp(t.data, g.data, bytes) == 0) return true;
    return difference(t, g).unequal == 0;
  });
}

Deviation measure(const Weight& target, const Weight& golden) {
  Deviation result;
  Locator locator;
  long double errors = 0;
  long double kept_errors = 0;
  long double targets = 0;
  long double goldens = 0;
  long double crosses = 0;
  for_each_tile(target, golden, [&](const Box& box, const View& t, const View& g) {
    const Difference tile = difference(t, g);
    result.count += tile.count;
    result.unequal += tile.unequal;
    result.nonfinite_mismatches += tile.nonfinite_mismatches;
    result.max_absolute_error = std::max(result.max_absolute_error, tile.max_absolute_error);
    errors += squared(tile.distance);
    kept_errors += squared(tile.kept_distance);
    targets += squared(tile.kept_target_norm);
    goldens += squared(tile.kept_golden_norm);
    crosses += (squared(tile.kept_target_norm) + squared(tile.kept_golden_norm) -
                squared(tile.kept_distance)) /
               2;
    if (tile.unequal > 0) locator.add(box, t, g);
    return true;
  });
  locator.finish(result);
  result.distance = static_cast<double>(std::sqrt(errors));
  if (kept_errors == 0) return result;
  result.relative_error = static_cast<double>(std::sqrt(kept_errors / goldens));
  result.norm_ratio = static_cast<double>(std::sqrt(targets / goldens));
  result.cosine =
      targets == 0 || goldens == 0
          ? NAN
          : std::clamp(static_cast<double>(crosses / std::sqrt(targets * goldens)), -1.0, 1.0);
  return result;
}

void widen(const View& tile, std::vector<double>& values) {
  const DType component = traits(tile.dtype).component;
  values.resize(static_cast<size_t>(element_count(tile.shape)) * (component == tile.dtype ? 1 : 2));
  decode(component, tile.data, values.size(), values.data());
}

bool is_complex(const Weight& weight) {
  return traits(weight.dtype).category == DTypeClass::kComplex;
}

}  // namespace tensorprobe::checkpoint
