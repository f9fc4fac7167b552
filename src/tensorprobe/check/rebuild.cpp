#include "tensorprobe/check/rebuild.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/random.h"
#include "tensorprobe/check/moments.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

double number_or(const Json& value, double otherwise) {
  return value.number() != nullptr ? to_double(*value.number()) : otherwise;
}

Json stored(const std::optional<Number>& number) {
  return number ? Json(to_double(*number)) : Json();
}

void shuffle(std::span<double> values, uint64_t seed) {
  for (size_t count = values.size(); count > 1; --count) {
    const auto other = static_cast<__uint128_t>(random_bits(seed, count)) * count >> 64;
    std::swap(values[count - 1], values[static_cast<size_t>(other)]);
  }
}

class Builder {
 public:
  Builder(const Json& recipe, const Shape& shape, std::span<double> values)
      : recipe_(recipe),
        values_(values),
        count_(static_cast<double>(values.size())),
        columns_(shape.empty() ? 1 : static_cast<size_t>(shape.back())),
        rows_(shape.size() < 2 ? 1 : static_cast<size_t>(shape[shape.size() - 2])),
        dtype_(parse_dtype(recipe["dtype"].text()).value_or(DType::kFloat32)),
        demand_(static_cast<Demand>(number_or(recipe["demand"], 0))),
        seed_(static_cast<uint64_t>(number_or(recipe["seed"], 0))),
        low_(number_or(recipe["min"], NAN)),
        high_(number_or(recipe["max"], NAN)),
        mean_(number_or(recipe["mean"], NAN)),
        squares_(std::pow(number_or(recipe["norm"], NAN), 2)) {
    if (low_ > high_) std::swap(low_, high_);
  }

  void build() {
    if (traits(dtype_).is_exact()) {
      build_integers();
    } else if (!mask_limits(traits(dtype_).component).keeps(low_) ||
               !mask_limits(traits(dtype_).component).keeps(high_)) {
      build_with_specials();
    } else if (!build_two_valued()) {
      fill(values_, low_, high_, mean_ * count_, squares_);
    }
    for (size_t first = 0; demand_ == Demand::kAscending && first < values_.size();
         first += columns_) {
      std::ranges::sort(values_.subspan(first, columns_));
    }
  }

 private:
  // What is not known is taken to be as for a uniform distribution.
  void fill(std::span<double> values, double low, double high, double sum, double squares) const {
    if (values.empty()) return;
    const auto count = static_cast<double>(values.size());
    const bool is_bounded = std::isfinite(high - low);
    double mean = sum / count;
    if (!std::isfinite(mean)) mean = is_bounded ? (low + high) / 2 : std::clamp(0.0, low, high);
    double mean_square = squares / count;
    if (!std::isfinite(mean_square)) {
      mean_square = mean * mean + (is_bounded ? (high - mean) * (mean - low) / 3 : 1);
    }
    fill_with_moments(values, {low, high, mean, mean_square});
    shuffle(values, seed_);
  }

  // How many places lie above the diagonal that ends in the bottom right corner.
  size_t future_count() const {
    const size_t side = std::min(rows_, columns_);
    return rows_ > columns_ ? 0 : side * (side - 1) / 2 * (values_.size() / (rows_ * columns_));
  }

  // Where a mask hides `count` places: the future, and then the rows' ends, as padding does. If
  // they are fewer than the future has, the rows' ends alone.
  std::vector<bool> hidden_places(size_t count) const {
    std::vector<bool> is_hidden(values_.size());
    if (future_count() > 0 && count >= future_count()) {
      for (size_t at = 0; at < is_hidden.size(); ++at) {
        is_hidden[at] = at % columns_ > at / columns_ % rows_ + columns_ - rows_;
      }
      count -= future_count();
    }
    for (size_t column = columns_; column-- > 0 && count > 0;) {
      for (size_t at = column; at < is_hidden.size() && count > 0; at += columns_) {
        if (is_hidden[at]) continue;
        is_hidden[at] = true;
        --count;
      }
    }
    return is_hidden;
  }

  size_t counted(double count) const {
    return count > 0 ? static_cast<size_t>(std::min(std::round(count), count_)) : 0;
  }

  // Only a tensor of two values has the greatest variance that its range and mean allow.
  bool build_two_valued() {
    const double most = (high_ - mean_) * (mean_ - low_);
    const double variance = squares_ / count_ - mean_ * mean_;
    const bool is_flag = traits(dtype_).is_exact() && high_ - low_ == 1;
    if (!is_flag && !(most > 0 && variance > most * (1 - 1e-6))) return false;
    const size_t highs = std::clamp<size_t>(
        counted(std::isfinite(mean_) ? count_ * (mean_ - low_) / (high_ - low_) : count_ / 2), 1,
        std::max<size_t>(values_.size(), 2) - 1);
    const bool hides_highs =
        highs == future_count() || (demand_ == Demand::kHidesFuture && !std::isfinite(mean_));
    const bool is_mask = hides_highs || values_.size() - highs == future_count() || high_ == 0;
    if (!is_mask) {
      std::ranges::fill(values_, low_);
      std::ranges::fill(values_.first(highs), high_);
      shuffle(values_, seed_);
      return true;
    }
    const std::vector<bool> is_hidden =
        hidden_places(hides_highs ? future_count() : values_.size() - highs);
    for (size_t at = 0; at < values_.size(); ++at) {
      values_[at] = is_hidden[at] == hides_highs ? high_ : low_;
    }
    return true;
  }

  // How many values are as large as a mask's, or infinite. msprobe does not count them.
  size_t extreme_count(double extreme) const {
    if (!recipe_["extremes"].is_null()) return counted(number_or(recipe_["extremes"], 0));
    if (low_ == high_) return values_.size();
    if (std::isfinite(extreme) && std::isfinite(mean_)) {
      return std::max<size_t>(1, counted(count_ * mean_ / extreme));
    }
    if (std::isnan(extreme)) return 0;
    return extreme < 0 && future_count() > 0 ? future_count() : 1;
  }

  void build_with_specials() {
    const MaskLimits mask = mask_limits(traits(dtype_).component);
    const bool has_low = low_ <= mask.low;
    const bool has_high = high_ >= mask.high;
    const double extreme = has_low ? low_ : has_high ? high_ : NAN;
    const size_t extremes = extreme_count(extreme);
    const bool has_nan = recipe_["max"].number() != nullptr && std::isnan(high_);
    const size_t nans =
        std::min(counted(number_or(recipe_["nans"], has_nan ? 1 : 0)), values_.size() - extremes);
    std::vector<double> rest(values_.size() - extremes, NAN);
    double low = mask.keeps(low_) ? low_ : -HUGE_VAL;
    double high = mask.keeps(high_) ? high_ : HUGE_VAL;
    const double squares = number_or(recipe_["kept_squares"], NAN);
    if (std::isnan(squares) && has_low && high == 0) low = 0;
    if (squares == 0) low = high = 0;
    fill(std::span(rest).subspan(nans), low, high, NAN, squares);
    shuffle(rest, seed_ + 1);
    const std::vector<bool> is_hidden = hidden_places(extremes);
    auto next = rest.begin();
    for (size_t at = 0; at < values_.size(); ++at) {
      values_[at] = !is_hidden[at] ? *next++ : std::isnan(extreme) ? -HUGE_VAL : extreme;
    }
    if (has_low && has_high && extremes > 1) *std::ranges::find(values_, low_) = high_;
  }

  void build_integers() {
    if (!std::isfinite(high_ - low_)) {
      low_ = 0;
      high_ = dtype_ == DType::kBool ? 1 : 0;
    }
    if (demand_ == Demand::kClasses && low_ < 0) return build_classes();
    if (demand_ == Demand::kDistinct && high_ - low_ + 1 >= static_cast<double>(columns_)) {
      return build_distinct();
    }
    if (build_two_valued()) return;
    fill(values_, low_, high_, mean_ * count_, squares_);
    // Carrying each remainder on keeps the sum, which may be the size of a result.
    double carried = 0;
    for (double& value : values_) {
      const bool is_bound = value == low_ || value == high_;
      const double whole = is_bound ? value : std::clamp(std::round(value + carried), low_, high_);
      carried += value - whole;
      value = whole;
    }
  }

  void build_classes() {
    const double typical = std::max(high_, 0.0) / 2;
    const double share = std::isfinite(mean_) ? (typical - mean_) / (typical - low_) : 0;
    const size_t most = values_.size() - (high_ >= 0 && values_.size() > 1 ? 1 : 0);
    const size_t ignored = high_ < 0 ? most : std::clamp<size_t>(counted(count_ * share), 1, most);
    std::ranges::fill(values_.first(ignored), low_);
    const std::span<double> classes = values_.subspan(ignored);
    fill(classes, 0, std::max(high_, 0.0), NAN, NAN);
    for (double& value : classes) value = std::round(value);
    if (classes.size() == 1) classes[0] = high_;
    shuffle(values_, seed_);
  }

  void build_distinct() {
    const double step = columns_ == 1 ? 0 : (high_ - low_) / static_cast<double>(columns_ - 1);
    for (size_t first = 0; first < values_.size(); first += columns_) {
      const std::span<double> row = values_.subspan(first, columns_);
      for (size_t at = 0; at < columns_; ++at)
        row[at] = std::round(low_ + step * static_cast<double>(at));
      if (columns_ == 1)
        row[0] = std::round(low_ + (high_ - low_) * std::abs(random_signed(seed_, first)));
      shuffle(row, seed_ + first);
    }
  }

  const Json& recipe_;
  std::span<double> values_;
  double count_;
  size_t columns_;
  size_t rows_;
  DType dtype_;
  Demand demand_;
  uint64_t seed_;
  double low_;
  double high_;
  double mean_;
  double squares_;
};

}  // namespace

Json recipe_for(const TensorInfo& tensor, Demand demand, uint64_t seed) {
  Json::Object recipe{{"dtype", tensor.dtype},       {"min", stored(tensor.min)},
                      {"max", stored(tensor.max)},   {"mean", stored(tensor.mean)},
                      {"norm", stored(tensor.norm)}, {"demand", static_cast<int>(demand)},
                      {"seed", seed >> 12}};
  if (tensor.positions.empty()) return recipe;
  recipe.emplace_back("nans", tensor.nan_count);
  recipe.emplace_back("extremes", tensor.inf_count + tensor.masked_count);
  recipe.emplace_back("kept_squares", tensor.kept_norm * tensor.kept_norm);
  return recipe;
}

void rebuild(const Json& recipe, const Shape& shape, std::span<double> values) {
  if (!values.empty()) Builder(recipe, shape, values).build();
}

}  // namespace tensorprobe
