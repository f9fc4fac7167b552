#include "tensorprobe/setup/tensor_rows.h"

#include <fmt/format.h>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

using enum Effect;
using Figures = std::array<double, 4>;

// Without what DDP, FSDP, torch.compile and checkpointing add to a name.
std::string unwrapped(const std::string& name) {
  Words parts = split(name, ".");
  std::erase_if(parts, [](const std::string& part) {
    return is_one_of(part, "_orig_mod _fsdp_wrapped_module _checkpoint_wrapped_module");
  });
  while (parts.size() > 1 && parts.front() == "module") parts.erase(parts.begin());
  return fmt::format("{}", fmt::join(parts, "."));
}

Figures figures_of(const TensorInfo& tensor) {
  const auto figure = [](const std::optional<Number>& one) { return one ? to_double(*one) : NAN; };
  return {figure(tensor.max), figure(tensor.min), figure(tensor.mean),
          std::abs(figure(tensor.norm))};
}

Entry entry_of(const Held& held) {
  if (!held.tensor) return {held.name, held.text.value_or("no tensor")};
  const TensorInfo& tensor = *held.tensor;
  if (!tensor.unread.empty()) return {held.name, "unread: " + tensor.unread};
  if (tensor.checksum.empty()) {
    const Figures figures = figures_of(tensor);
    return {held.name, fmt::format("max {:.7g}, min {:.7g}, mean {:.7g}, norm {:.7g}", figures[0],
                                   figures[1], figures[2], figures[3])};
  }
  return {held.name, fmt::format("{} [{}], norm {:.6g}, checksum {}",
                                 tensor.dtype.substr(tensor.dtype.rfind('.') + 1),
                                 fmt::join(tensor.shape, ", "), norm_of(tensor), tensor.checksum)};
}

// msprobe sums in float32, in an order that depends on the device.
bool agree(const Figures& a, const Figures& b, double slack_of_sums) {
  const double peak = std::max(std::abs(b[0]), std::abs(b[1]));
  const Figures slack{0, 0, slack_of_sums * peak, slack_of_sums * b[3]};
  for (size_t at = 0; at < a.size(); ++at) {
    const bool is_equal = static_cast<float>(a[at]) == static_cast<float>(b[at]) ||
                          (std::isnan(a[at]) && std::isnan(b[at]));
    if (!is_equal && !(std::abs(a[at] - b[at]) <= slack[at])) return false;
  }
  return true;
}

void differ(Row& row, Effect effect, std::string why) {
  row.outcome = Outcome::kDiffers;
  row.effect = effect;
  row.why = std::move(why);
}

void leave_unchecked(Row& row, Effect effect, std::string why) {
  differ(row, effect, std::move(why));
  row.outcome = Outcome::kUnchecked;
}

// A few wrong values in a large tensor hardly move its norm, but may move an end of its range.
bool have_like_ranges(const Figures& a, const Figures& b, double rounding) {
  constexpr double kMostRoundings = 4;
  const double slack = kMostRoundings * rounding * std::max(std::abs(b[0]), std::abs(b[1]));
  return !(std::abs(a[0] - b[0]) > slack) && !(std::abs(a[1] - b[1]) > slack);
}

// NaN hides the other values from the statistics, which also leave out a complex number's angle.
bool seem_permuted(const TensorInfo& target, const TensorInfo& golden) {
  const Figures figures = figures_of(target);
  return std::isfinite(figures[2]) && !holds(target.dtype, "complex") &&
         agree(figures, figures_of(golden), 1e-7);
}

void judge_by_checksums(Row& row, const TensorInfo& target, const TensorInfo& golden) {
  if (target.shape != golden.shape) return differ(row, kResults, "The shapes differ.");
  if (target.dtype == golden.dtype && target.checksum == golden.checksum) return;
  const double error = measure(target, golden, nullptr).error();
  const double rounding = std::max(rounding_of(target), rounding_of(golden));
  const bool is_rounding =
      error <= rounding && have_like_ranges(figures_of(target), figures_of(golden), rounding);
  if (is_rounding && target.dtype != golden.dtype)
    return differ(row, kRounding, "The dtypes differ, and the values only as rounding explains.");
  if (!is_rounding && seem_permuted(target, golden)) {
    return differ(row, kResults, "The values seem to be in another order.");
  }
  differ(row, is_rounding ? kRounding : kResults,
         std::isfinite(error)
             ? fmt::format("The values differ by about {:.2g} of their norm.", error)
             : "NaN or Inf is in different places.");
}

void judge_by_figures(Row& row, const TensorInfo& target, const TensorInfo& golden) {
  constexpr double kSumsError = 1e-5;
  const bool is_mixed = target.checksum.empty() != golden.checksum.empty();
  if (agree(figures_of(target), figures_of(golden), is_mixed ? kSumsError : 0)) return;
  if (agree(figures_of(target), figures_of(golden), 100 * kSumsError))
    return differ(row, kPossible, "Mean or norm differs, perhaps only by how it was summed.");
  differ(row, kResults, "Max, min, mean or norm differs.");
}

void judge(Row& row, const Held& target, const Held& golden) {
  if (!target.tensor != !golden.tensor) return differ(row, kResults, "Only one is a tensor.");
  if (!target.tensor) {
    if (!target.text || !golden.text)
      return leave_unchecked(row, kNone, "msprobe records only tensors.");
    if (*target.text != *golden.text)
      return differ(row, kPossible, "The model is given another argument.");
    if (holds(*target.text, kWithheld))
      leave_unchecked(row, kPossible, "Its value was withheld: it may be a secret.");
    return;
  }
  const TensorInfo& a = *target.tensor;
  const TensorInfo& b = *golden.tensor;
  if (!a.unread.empty() || !b.unread.empty())
    return leave_unchecked(row, kResults, "Its values could not be read.");
  const Figures ours = figures_of(a);
  const Figures theirs = figures_of(b);
  for (size_t at = 0; at < ours.size(); ++at)
    row.gaps[at] = ours[at] == theirs[at] ? 0 : std::abs((ours[at] - theirs[at]) / theirs[at]);
  have_like_checksums(a, b) ? judge_by_checksums(row, a, b) : judge_by_figures(row, a, b);
}

// A tensor of ones is like any other, so it shows no renaming.
bool is_distinctive(const Held& held) {
  return held.tensor && !held.tensor->checksum.empty() && held.tensor->max != held.tensor->min;
}

}  // namespace

Rows compare_tensors(Item item, const std::vector<Held>& target, const std::vector<Held>& golden) {
  std::multimap<std::string, const Held*> left;  // Names that were withheld are alike.
  for (const Held& held : golden) left.emplace(unwrapped(held.name), &held);
  Rows rows;
  std::multimap<std::string, size_t> lone;  // By value, the rows without a golden side.
  for (const Held& held : target) {
    Row& row = rows.emplace_back(Row{.item = item, .target = entry_of(held)});
    if (const auto [first, end] = left.equal_range(unwrapped(held.name)); first != end) {
      const auto other = left.extract(first);
      row.golden = entry_of(*other.mapped());
      row.matched_by = "name";
      judge(row, held, *other.mapped());
    } else if (is_distinctive(held)) {
      lone.emplace(row.target->value, rows.size() - 1);
    }
  }
  for (const auto& [name, held] : left) {
    const auto twin = lone.extract(entry_of(*held).value);
    Row& row = twin ? rows[twin.mapped()] : rows.emplace_back(Row{.item = item});
    row.golden = entry_of(*held);
    if (!twin) continue;
    row.matched_by = "checksum";
    differ(row, item == Item::kBatches ? kPossible : kNone, "The values have another name.");
  }
  for (Row& row : rows) {
    if (!row.target || !row.golden) differ(row, kPossible, "Only one side has it.");
  }
  return rows;
}

}  // namespace tensorprobe::setup
