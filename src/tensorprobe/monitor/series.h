#pragma once

// What the monitor collects: at each step, a point of figures for each series.

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe::monitor {

// In the order in which a step comes to them. docs/monitor.md says what each is.
enum class Kind : uint8_t {
  kParameter,
  kFirstMoment,
  kSecondMoment,
  kWeightRank,
  kRouterWeights,
  kActivation,
  kAttention,
  kRouterLogits,
  kAdHoc,
  kActivationGradient,
  kUnreduced,
  kCommunication,
  kReduced,
  kDirection,
  kSigns,
  kUpdated,
  kAdamUpdate,
  kAdamRatio,
};
inline constexpr size_t kKindCount = static_cast<size_t>(Kind::kAdamRatio) + 1;

enum class Stage : uint8_t { kState, kForward, kBackward, kReduction, kUpdate };

struct KindTraits {
  std::string_view name;  // In files. Most are msprobe's.
  std::string_view noun;  // It goes before a series' name in a sentence.
  Stage stage;
};
const KindTraits& traits(Kind kind);
std::optional<Kind> parse_kind(std::string_view name);
bool is_gradient(Kind kind);

enum class Figure : uint8_t {
  kNorm,
  kMax,
  kMin,
  kMean,
  kNans,
  kInfs,
  kScalar,
  kZeros,
  kHalfUnderflow,
  kHalfOverflow,
  kE4M3Underflow,
  kE4M3Overflow,
  kE5M2Underflow,
  kE5M2Overflow,
  // Those so far can be asked for, as "ops". The rest come with their kinds.
  kUpdateRatio,
  kDirection,
  kStableRank,
  kKernelNorm,
  kEntropy,
  kSoftmaxMax,
  kRouterSimilarity,
  kExpertEntropy,
  kSimilarity,
};
inline constexpr size_t kOpCount = static_cast<size_t>(Figure::kUpdateRatio);
inline constexpr auto kFigureNames = std::to_array<std::string_view>({"norm",
                                                                      "max",
                                                                      "min",
                                                                      "mean",
                                                                      "nans",
                                                                      "infs",
                                                                      "id",
                                                                      "zeros",
                                                                      "fp16_underflow",
                                                                      "fp16_overflow",
                                                                      "fp8_underflow",
                                                                      "fp8_overflow",
                                                                      "fp8_e5m2_underflow",
                                                                      "fp8_e5m2_overflow",
                                                                      "update_ratio",
                                                                      "mg_direction",
                                                                      "sr",
                                                                      "kernel_norm",
                                                                      "entropy",
                                                                      "softmax_max",
                                                                      "router_weight_similarity",
                                                                      "per_token_expert_entropy",
                                                                      "sign_similarity"});
inline constexpr size_t kFigureCount = kFigureNames.size();

inline std::string_view name_of(Figure figure) { return kFigureNames[static_cast<size_t>(figure)]; }
std::optional<Figure> parse_figure(std::string_view name);

class Figures {
 public:
  std::optional<double> operator[](Figure figure) const {
    const auto at = static_cast<size_t>(figure);
    return (present_ >> at & 1U) != 0 ? std::optional(values_[at]) : std::nullopt;
  }
  void set(Figure figure, double value) {
    values_[static_cast<size_t>(figure)] = value;
    present_ |= 1U << static_cast<size_t>(figure);
  }
  bool empty() const { return present_ == 0; }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (size_t at = 0; at < kFigureCount; ++at) {
      if ((present_ >> at & 1U) != 0) visit(static_cast<Figure>(at), values_[at]);
    }
  }

 private:
  uint32_t present_ = 0;
  std::array<double, kFigureCount> values_{};
};

struct Series {
  Kind kind = Kind::kActivation;
  int64_t chunk = 0;  // Which of a rank's models it is in: the virtual pipeline stage.
  std::string name;

  auto operator<=>(const Series&) const = default;  // NOLINT(modernize-use-nullptr)
};

// "the gradient of fc1.weight".
std::string subject_of(const Series& series);
// "The gradient of fc1.weight <predicate>".
std::string sentence_on(const Series& series, std::string_view predicate);
// The name without its last part.
std::string module_of(const Series& series);
// A name without what DDP, FSDP, checkpointing and torch.compile put into it.
std::string bare_name(std::string_view name);

struct Form {
  Shape shape;
  std::string dtype;  // Empty where unknown.

  auto operator<=>(const Form&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Gives each different value a number, from 0 up.
template <typename T>
class Numbered {
 public:
  uint32_t number_of(const T& value) {
    const auto [place, is_new] = numbers_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    return place->second;
  }
  const T& operator[](size_t number) const { return values_[number]; }
  size_t size() const { return values_.size(); }

 private:
  std::map<T, uint32_t> numbers_;
  std::deque<T> values_;
};

struct Catalog {
  Numbered<Series> series;
  Numbered<Form> forms;
};

inline constexpr int32_t kWholeStep = -1;

struct Point {
  uint32_t series = 0;
  uint32_t form = 0;
  int32_t micro_step = kWholeStep;
  Figures figures;  // None for a parameter that has no gradient.
  // How many values are at most each of the kind's bounds.
  std::vector<int64_t> histogram;
};

// Those of the histograms of Adam's updates and ratios: 30 bins from -1 to 1.
inline constexpr auto kAdamBounds = [] {
  std::array<double, 31> bounds{};
  for (size_t at = 0; at < bounds.size(); ++at) bounds[at] = static_cast<double>(at) / 15 - 1;
  return bounds;
}();

// Where a process stands in its job.
struct Place {
  int64_t rank = 0;
  int64_t world_size = 1;
  int64_t pipeline_stage = 0;
};

// One rank's points of one step, in the order in which they were taken.
struct Step {
  int64_t number = 0;
  int64_t rank = 0;
  bool is_skipped = false;  // By a loss scaler.
  double resolution = 0;    // Of figures that were rounded.
  std::vector<Point> points;
};

// Adds the figures of more elements of the same tensor.
void merge(Point& whole, int64_t count, const Point& part, int64_t part_count);

// Of its elements; at least 1.
double count_in(const Form& form);

// The root mean square, which does not grow with the batch. Without a norm, the largest magnitude.
std::optional<double> size_of(const Point& point, const Catalog& catalog);

}  // namespace tensorprobe::monitor
