#include "tensorprobe/monitor/gauge.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/kernels/counts.h"

namespace tensorprobe::monitor {
namespace {

// Rounding is to nearest, and a tie goes to the even neighbour.
struct NarrowType {
  Figure underflow;
  Figure overflow;
  double most_flushed;  // Half of the smallest subnormal.
  double tie;           // Between the largest value and what would come after it.
  bool is_tie_kept;

  double most_kept() const { return is_tie_kept ? tie : std::nextafter(tie, 0); }
};

constexpr std::array<NarrowType, 3> kNarrowTypes{{
    {Figure::kHalfUnderflow, Figure::kHalfOverflow, 0x1p-25, 65520, false},
    {Figure::kE4M3Underflow, Figure::kE4M3Overflow, 0x1p-10, 464, true},
    {Figure::kE5M2Underflow, Figure::kE5M2Overflow, 0x1p-17, 61440, false},
}};

bool wants(const Gauge& gauge, Figure figure) { return std::ranges::count(gauge.ops, figure) > 0; }

void fill_shares(const Measure& measure, const Summary& summary, Figures& figures) {
  const Gauge& gauge = *measure.gauge;
  const auto share = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(summary.count);
  };
  const auto at_most = [&](double bound) {
    const auto place = std::ranges::find(gauge.magnitudes, bound) - gauge.magnitudes.begin();
    return measure.magnitudes[static_cast<size_t>(place)];
  };
  if (wants(gauge, Figure::kZeros)) figures.set(Figure::kZeros, share(at_most(gauge.most_zero)));
  for (const NarrowType& type : kNarrowTypes) {
    if (wants(gauge, type.underflow))
      figures.set(type.underflow, share(at_most(type.most_flushed) - at_most(0)));
    if (wants(gauge, type.overflow)) {
      figures.set(type.overflow,
                  share(summary.count - summary.nan_count - at_most(type.most_kept())));
    }
  }
}

}  // namespace

Gauge::Gauge(std::vector<Figure> wanted, double eps, std::span<const double> histogram)
    : ops(std::move(wanted)),
      most_zero(std::nextafter(eps, 0)),
      values(histogram.begin(), histogram.end()) {
  if (wants(*this, Figure::kZeros)) magnitudes.push_back(most_zero);
  for (const NarrowType& type : kNarrowTypes) {
    if (wants(*this, type.underflow)) magnitudes.insert(magnitudes.end(), {0, type.most_flushed});
    if (wants(*this, type.overflow)) magnitudes.push_back(type.most_kept());
  }
  std::ranges::sort(magnitudes);
  magnitudes.erase(std::unique(magnitudes.begin(), magnitudes.end()), magnitudes.end());
}

void Measure::read(const View& view, int threads) {
  const Summary found = summarize(view, {.threads = threads});
  complete(found);
  if (traits(view.dtype).category == DTypeClass::kComplex) return;
  // The bounds from the largest magnitude up need no counting. With a NaN, that is unknown.
  const double largest = std::max(to_double(found.max), -to_double(found.min));
  const auto counted =
      std::ranges::count_if(gauge->magnitudes, [&](double bound) { return !(bound >= largest); });
  magnitudes = count_at_most(view, std::span(gauge->magnitudes).first(static_cast<size_t>(counted)),
                             Counted::kMagnitudes);
  magnitudes.resize(gauge->magnitudes.size(), found.count);
  values = count_at_most(view, gauge->values, Counted::kValues);
}

void Measure::fill(Point& point) const {
  if (!summary || summary->count == 0) return;
  Figures& figures = point.figures;
  figures.set(Figure::kNorm, summary->norm);
  figures.set(Figure::kMax, to_double(summary->max));
  figures.set(Figure::kMin, to_double(summary->min));
  figures.set(Figure::kMean, summary->mean);
  figures.set(Figure::kNans, static_cast<double>(summary->nan_count));
  figures.set(Figure::kInfs, static_cast<double>(summary->inf_count));
  if (wants(*gauge, Figure::kScalar) && summary->count == 1)
    figures.set(Figure::kScalar, summary->mean);
  if (magnitudes.size() == gauge->magnitudes.size()) fill_shares(*this, *summary, figures);
  point.histogram = values;
}

}  // namespace tensorprobe::monitor
