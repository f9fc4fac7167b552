#include "tensorprobe/report/page/picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe::page {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr size_t kBins = 60;
constexpr int64_t kMostRows = 64;
constexpr int64_t kMostColumns = 96;
// The powers of two that a double can have.
constexpr int kLeastExponent = -1074;
constexpr size_t kExponents = 2098;

// A complex number is its two parts, along an axis of their own.
Shape real_shape(const TensorInfo& info) {
  Shape shape = info.shape;
  if (traits(*parse_dtype(info.dtype)).category == DTypeClass::kComplex) shape.push_back(2);
  return shape;
}

class Values {
 public:
  explicit Values(const SavedTensor& saved)
      : file_(saved.file),
        reader_(file_, as_recorded(file_, saved.info)),
        type_(traits(reader_.tensor().dtype)),
        limits_(mask_limits(type_.component)) {}

  // False for NaN, Inf and the numbers that masks are made of.
  bool is_ordinary(double value) const { return type_.is_exact() || limits_.keeps(value); }

  const std::vector<double>& next(int64_t count) {
    values_.resize(static_cast<size_t>(type_.category == DTypeClass::kComplex ? 2 * count : count));
    decode(type_.component, reader_.next(count), values_.size(), values_.data());
    return values_;
  }

 private:
  TensorFile file_;
  TensorReader reader_;
  const DTypeTraits& type_;
  MaskLimits limits_;
  std::vector<double> values_;
};

struct Element {
  double value = 0;
  bool is_ordinary = true;
};

// A tensor on its own is held against zeros.
template <typename Visit>
void for_each_pair(const Exhibit& exhibit, Visit visit) {
  Values target(exhibit.target);
  std::optional<Values> golden;
  if (exhibit.golden) golden.emplace(*exhibit.golden);
  for (int64_t left = element_count(exhibit.target.info.shape); left > 0;
       left -= TensorReader::kChunk) {
    const int64_t count = std::min(left, TensorReader::kChunk);
    const std::vector<double>& targets = target.next(count);
    const std::vector<double>* goldens = golden ? &golden->next(count) : nullptr;
    for (size_t at = 0; at < targets.size(); ++at) {
      visit(Element{targets[at], target.is_ordinary(targets[at])},
            golden ? Element{goldens->at(at), golden->is_ordinary(goldens->at(at))} : Element{});
    }
  }
}

// Infinite where NaN, Inf or a mask is on one side only. Two masks agree, whatever their numbers.
double error_of(Element target, Element golden, bool has_golden) {
  if (target.is_ordinary && golden.is_ordinary) return std::abs(target.value - golden.value);
  if (!has_golden) return std::isfinite(target.value) ? 0 : kInfinity;
  const bool is_alike = !target.is_ordinary && !golden.is_ordinary &&
                        std::isnan(target.value) == std::isnan(golden.value) &&
                        (std::isnan(target.value) || (target.value < 0) == (golden.value < 0));
  return is_alike ? 0 : kInfinity;
}

class Histogram {
 public:
  void add(Element element, double low, double high) {
    if (!element.is_ordinary) {
      ++(std::isnan(element.value) ? nan_ : std::isinf(element.value) ? inf_ : masked_);
      return;
    }
    // Halved, so that the span cannot overflow.
    const double share = high > low ? (element.value / 2 - low / 2) / (high / 2 - low / 2) : 0.5;
    ++bins_[share > 0 ? std::min(kBins - 1, static_cast<size_t>(std::min(share, 1.0) * kBins)) : 0];
  }

  void pack(Packer& out) const {
    out.count(kBins);
    for (const uint64_t count : bins_) out.count(count);
    for (const uint64_t count : {nan_, inf_, masked_}) out.count(count);
  }

 private:
  std::array<uint64_t, kBins> bins_{};
  uint64_t nan_ = 0;
  uint64_t inf_ = 0;
  uint64_t masked_ = 0;
};

// How many errors there are of each power of two.
class ErrorSizes {
 public:
  void add(double error) {
    if (error == 0) {
      ++zeros_;
    } else if (std::isfinite(error)) {
      ++counts_[static_cast<size_t>(std::ilogb(error) - kLeastExponent)];
    }
  }

  void pack(Packer& out) const {
    const auto is_used = [](uint64_t count) { return count > 0; };
    const auto end = std::find_if(counts_.rbegin(), counts_.rend(), is_used).base();
    const auto begin = std::find_if(counts_.begin(), end, is_used);
    out.count(zeros_);
    out.integer(begin - counts_.begin() + kLeastExponent);
    out.count(static_cast<uint64_t>(end - begin));
    std::for_each(begin, end, [&](uint64_t count) { out.count(count); });
  }

 private:
  std::vector<uint64_t> counts_ = std::vector<uint64_t>(kExponents);
  uint64_t zeros_ = 0;
};

// Cuts an axis into cells of one size, but for the last.
struct Cells {
  Cells(int64_t extent, int64_t most)
      : size(std::max<int64_t>(1, (extent + most - 1) / most)),
        count(static_cast<size_t>((extent + size - 1) / size)) {}
  size_t of(int64_t index) const { return static_cast<size_t>(index / size); }

  int64_t size;
  size_t count;
};

// The largest error in each cell of the tensor as a matrix, and in each stretch of each axis. The
// columns are its last axis that is longer than 1.
class ErrorMap {
 public:
  explicit ErrorMap(Shape shape) : shape_(std::move(shape)) {
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (shape_[axis] > 1) column_axis_ = axis;
      profiles_.emplace_back(Cells(shape_[axis], kMostColumns).count);
    }
    width_ = shape_.empty() ? 1 : std::max<int64_t>(1, shape_[column_axis_]);
    columns_ = {width_, kMostColumns};
    rows_ = {element_count(shape_) / width_, kMostRows};
    cells_.resize(rows_.count * columns_.count);
    cell_end_ = columns_.size;
  }

  // Takes the errors in row-major order.
  void add(double error) {
    of_cell_ = std::max(of_cell_, error);
    if (++column_ < std::min(cell_end_, width_)) return;
    end_cell();
    if (column_ == width_) end_row();
    cell_end_ = column_ + columns_.size;
  }

  void pack(Packer& out) const {
    out.count(column_axis_);
    for (const Cells& cells : {rows_, columns_}) {
      out.count(cells.count);
      out.count(static_cast<uint64_t>(cells.size));
    }
    for (const double error : cells_) out.estimate(error);
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      out.count(static_cast<uint64_t>(Cells(shape_[axis], kMostColumns).size));
      out.count(profiles_[axis].size());
      for (const double error : profiles_[axis]) out.estimate(error);
    }
  }

 private:
  void end_cell() {
    const size_t column = columns_.of(column_ - 1);
    raise(cells_[rows_.of(row_) * columns_.count + column], of_cell_);
    if (!shape_.empty()) raise(profiles_[column_axis_][column], of_cell_);
    raise(of_row_, std::exchange(of_cell_, 0));
  }

  void end_row() {
    int64_t rest = row_++;
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (axis == column_axis_) continue;
      raise(profiles_[axis][Cells(shape_[axis], kMostColumns).of(rest % shape_[axis])], of_row_);
      rest /= shape_[axis];
    }
    column_ = 0;
    of_row_ = 0;
  }

  static void raise(double& largest, double error) { largest = std::max(largest, error); }

  Shape shape_;
  size_t column_axis_ = 0;
  int64_t width_ = 1;
  Cells columns_{1, 1};
  Cells rows_{1, 1};
  std::vector<double> cells_;
  std::vector<std::vector<double>> profiles_;

  int64_t row_ = 0;
  int64_t column_ = 0;
  int64_t cell_end_ = 0;
  double of_cell_ = 0;
  double of_row_ = 0;
};

}  // namespace

void pack_picture(const Exhibit& exhibit, Packer& out) {
  const bool has_golden = exhibit.golden.has_value();
  double low = kInfinity;
  double high = -kInfinity;
  const auto widen = [&](Element element) {
    if (!element.is_ordinary) return;
    low = std::min(low, element.value);
    high = std::max(high, element.value);
  };
  for_each_pair(exhibit, [&](Element target, Element golden) {
    widen(target);
    if (has_golden) widen(golden);
  });

  const Shape shape = real_shape(exhibit.target.info);
  std::array<Histogram, 2> histograms;
  ErrorSizes sizes;
  ErrorMap map(shape);
  uint64_t index = 0;
  uint64_t worst_index = 0;
  std::array<double, 3> worst{-1, 0, 0};  // The error, and the two values.
  for_each_pair(exhibit, [&](Element target, Element golden) {
    const double error = error_of(target, golden, has_golden);
    histograms[0].add(target, low, high);
    histograms[1].add(golden, low, high);
    sizes.add(error);
    map.add(error);
    if (error > worst[0]) {
      worst = {error, target.value, golden.value};
      worst_index = index;
    }
    ++index;
  });

  out.count(shape.size());
  for (const int64_t extent : shape) out.count(static_cast<uint64_t>(extent));
  out.count(has_golden ? 1 : 0);
  for (const double figure : {low, high, worst[1], worst[2]}) out.exact(figure);
  out.count(worst_index);
  histograms[0].pack(out);
  if (has_golden) histograms[1].pack(out);
  sizes.pack(out);
  map.pack(out);
}

}  // namespace tensorprobe::page
