#include "tensorprobe/monitor/series.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe::monitor {
namespace {

constexpr std::array<KindTraits, kKindCount> kKinds{{
    {"param_origin", "the parameter", Stage::kState},
    {"exp_avg", "the first moment of", Stage::kState},
    {"exp_avg_sq", "the second moment of", Stage::kState},
    {"linear_hook", "the spectrum of", Stage::kState},
    {"moe_router_weight_hook", "the router", Stage::kState},
    {"actv", "the activation", Stage::kForward},
    {"attention_hook", "the attention of", Stage::kForward},
    {"moe_router_logit_hook", "the routing of", Stage::kForward},
    {"adhoc", "the tensor", Stage::kForward},
    {"actv_grad", "the gradient of", Stage::kBackward},
    {"grad_unreduced", "the local gradient of", Stage::kBackward},
    {"cc", "the communication", Stage::kReduction},
    {"grad_reduced", "the gradient of", Stage::kReduction},
    {"mg_direction", "the direction of", Stage::kReduction},
    {"grad_signs", "the sign of the gradient of", Stage::kReduction},
    {"param_updated", "the updated parameter", Stage::kUpdate},
    {"adam_update", "Adam's update of", Stage::kUpdate},
    {"adam_ratio", "Adam's ratio of", Stage::kUpdate},
}};

double merged(Figure figure, double a, double b, double share_of_b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  switch (figure) {
    case Figure::kNorm:
      return std::hypot(a, b);
    case Figure::kMax:
      return std::max(a, b);
    case Figure::kMin:
      return std::min(a, b);
    case Figure::kNans:
    case Figure::kInfs:
      return a + b;
    case Figure::kScalar:
      return NAN;
    default:
      return a == b ? a : a * (1 - share_of_b) + b * share_of_b;
  }
}

double change_of(const Figures& figures) {
  return figures[Figure::kUpdateRatio].value_or(0) * figures[Figure::kNorm].value_or(0);
}

}  // namespace

const KindTraits& traits(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }

std::optional<Kind> parse_kind(std::string_view name) {
  const auto* found = std::ranges::find(kKinds, name, &KindTraits::name);
  if (found == kKinds.end()) return std::nullopt;
  return static_cast<Kind>(found - kKinds.begin());
}

bool is_gradient(Kind kind) {
  return kind == Kind::kActivationGradient || kind == Kind::kUnreduced || kind == Kind::kReduced;
}

std::optional<Figure> parse_figure(std::string_view name) {
  const auto* found = std::ranges::find(kFigureNames, name);
  if (found == kFigureNames.end()) return std::nullopt;
  return static_cast<Figure>(found - kFigureNames.begin());
}

std::string subject_of(const Series& series) {
  const std::string name = series.name.starts_with('.') ? "(model)" + series.name : series.name;
  return fmt::format("{} {}{}", traits(series.kind).noun, name,
                     series.chunk > 0 ? fmt::format(" of chunk {}", series.chunk) : "");
}

std::string sentence_on(const Series& series, std::string_view predicate) {
  std::string sentence = fmt::format("{} {}", subject_of(series), predicate);
  sentence[0] = static_cast<char>(std::toupper(sentence[0]));
  return sentence;
}

std::string module_of(const Series& series) {
  if (series.kind == Kind::kCommunication) return "";
  std::string_view name = series.name;
  const auto drop_last_part = [&] {
    name = name.substr(0, name.find('.') == std::string_view::npos ? 0 : name.rfind('.'));
  };
  // The second monitor ends an activation's name with its number.
  const bool is_activation =
      series.kind == Kind::kActivation || series.kind == Kind::kActivationGradient;
  if (is_activation && name.find_last_not_of("0123456789#") == name.rfind('.')) drop_last_part();
  drop_last_part();
  return std::string(name);
}

std::string bare_name(std::string_view name) {
  constexpr std::string_view kWrappers =
      "_orig_mod _fsdp_wrapped_module _checkpoint_wrapped_module";
  std::string bare;
  bool is_first = true;
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    const std::string_view part = name.substr(start, end - start);
    start = end + 1;
    if (is_one_of(part, kWrappers) || (is_first && part == "module")) continue;
    bare.append(std::exchange(is_first, false) ? "" : ".").append(part);
  }
  return bare;
}

void merge(Point& whole, int64_t count, const Point& part, int64_t part_count) {
  if (part.figures.empty()) return;
  if (whole.figures.empty()) {
    whole.figures = part.figures;
    whole.histogram = part.histogram;
    return;
  }
  const double share = static_cast<double>(part_count) / static_cast<double>(count + part_count);
  const double change = std::hypot(change_of(whole.figures), change_of(part.figures));
  part.figures.for_each([&](Figure figure, double value) {
    const std::optional<double> own = whole.figures[figure];
    whole.figures.set(figure, own ? merged(figure, *own, value, share) : value);
  });
  if (whole.figures[Figure::kUpdateRatio]) {
    const double norm = whole.figures[Figure::kNorm].value_or(NAN);
    whole.figures.set(Figure::kUpdateRatio, change == 0 ? 0 : change / norm);
  }
  whole.histogram.resize(std::min(whole.histogram.size(), part.histogram.size()));
  for (size_t at = 0; at < whole.histogram.size(); ++at) whole.histogram[at] += part.histogram[at];
}

double count_in(const Form& form) {
  double count = 1;
  for (const int64_t extent : form.shape)
    count *= static_cast<double>(std::max<int64_t>(extent, 1));
  return count;
}

std::optional<double> size_of(const Point& point, const Catalog& catalog) {
  if (const auto norm = point.figures[Figure::kNorm])
    return *norm / std::sqrt(count_in(catalog.forms[point.form]));
  const std::optional<double> max = point.figures[Figure::kMax];
  const std::optional<double> min = point.figures[Figure::kMin];
  if (!max && !min) return std::nullopt;
  return std::max(std::abs(max.value_or(0)), std::abs(min.value_or(0)));
}

}  // namespace tensorprobe::monitor
