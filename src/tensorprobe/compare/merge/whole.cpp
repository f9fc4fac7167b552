#include "tensorprobe/compare/merge/whole.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "tensorprobe/compare/merge/rank_step.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

using enum Form;
using Tensors = std::vector<const TensorInfo*>;

// Kernels that are not deterministic leave copies this far apart.
constexpr double kMostCopyError = 1e-3;

bool agree(const TensorInfo& a, const TensorInfo& b) {
  return a.placement == b.placement && measure(a, b, nullptr).error() <= kMostCopyError;
}

void add(std::vector<double>& total, const std::vector<double>& part, double weight) {
  total.resize(std::max(total.size(), part.size()));
  for (size_t bucket = 0; bucket < part.size(); ++bucket) total[bucket] += weight * part[bucket];
}

// How often each place is taken, if the pieces' placements fill one tensor evenly. Else 0.
size_t covers(const Tensors& pieces) {
  std::map<Shape, size_t> takers;
  double count = 0;
  for (const TensorInfo* piece : pieces) {
    if (!piece->placement || piece->placement->global_shape != pieces[0]->placement->global_shape)
      return 0;
    if (count_of(*piece) > 0 && takers[piece->placement->offset]++ == 0) count += count_of(*piece);
  }
  const auto is_even = [&](const auto& place) { return place.second == takers.begin()->second; };
  const bool is_full =
      count > 0 && count == static_cast<double>(element_count(pieces[0]->placement->global_shape));
  return is_full && std::ranges::all_of(takers, is_even) ? takers.begin()->second : 0;
}

// What is linear in the values, and the counts of those that are not finite.
TensorInfo linear_total(const Tensors& pieces, double weight) {
  TensorInfo total{pieces[0]->type, pieces[0]->dtype, pieces[0]->shape};
  total.requires_grad = pieces[0]->requires_grad;
  total.device = pieces[0]->device;
  bool has_sketches = true;
  for (const TensorInfo* piece : pieces) {
    if (count_of(*piece) == 0) continue;
    has_sketches = has_sketches && !piece->sketch.empty();
    add(total.sketch, piece->sketch, weight);
    add(total.positions, piece->positions, weight);
    total.nan_count += piece->nan_count;
    total.inf_count += piece->inf_count;
    total.masked_count += piece->masked_count;
    if (!piece->unread.empty()) total.unread = piece->unread;
  }
  for (int64_t* count : {&total.nan_count, &total.inf_count, &total.masked_count})
    *count = static_cast<int64_t>(std::ceil(static_cast<double>(*count) * weight));
  if (!has_sketches) total.sketch.clear();
  return total;
}

void join_statistics(const Tensors& pieces, double weight, TensorInfo& whole) {
  double sum = 0;
  double squares = 0;
  double kept = 0;
  bool has_extremes = true;
  for (const TensorInfo* piece : pieces) {
    if (count_of(*piece) == 0) continue;
    has_extremes = has_extremes && piece->max && piece->min;
    sum += to_double(piece->mean.value_or(0.0)) * count_of(*piece);
    squares += std::pow(to_double(piece->norm.value_or(0.0)), 2);
    kept += std::pow(norm_of(*piece), 2);
    if (!has_extremes) continue;
    const bool is_nan = std::isnan(to_double(*piece->max));
    if (!whole.max || is_nan || to_double(*piece->max) > to_double(*whole.max))
      whole.max = piece->max;
    if (!whole.min || is_nan || to_double(*piece->min) < to_double(*whole.min))
      whole.min = piece->min;
  }
  if (!has_extremes) whole.max = whole.min = std::nullopt;
  if (pieces[0]->mean) whole.mean = weight * sum / count_of(whole);
  if (pieces[0]->norm) whole.norm = std::sqrt(weight * squares);
  whole.kept_norm = std::sqrt(weight * kept);
}

std::optional<TensorInfo> join_shards(const Tensors& pieces, size_t copies, bool are_peers) {
  const size_t cover = covers(pieces);
  if (cover > 0 && copies > 1) return std::nullopt;
  const double weight = 1 / static_cast<double>(std::max(cover, copies));
  TensorInfo whole = linear_total(pieces, weight);
  if (cover > 0) {
    whole.shape = pieces[0]->placement->global_shape;
  } else {
    double count = 0;
    for (const TensorInfo* piece : pieces) count += count_of(*piece) * weight;
    // The axis is a guess, until the other run shows the shape.
    if (whole.shape.empty()) whole.shape = {1};
    int64_t& extent = are_peers ? whole.shape.back() : whole.shape.front();
    extent *= static_cast<int64_t>(pieces.size() / copies);
    if (count_of(whole) != std::round(count)) whole.shape = {std::llround(count)};
    Placement& mark = whole.placement.emplace(pieces[0]->placement.value_or(Placement{}));
    mark.global_shape.insert(mark.global_shape.end(), pieces[0]->shape.begin(),
                             pieces[0]->shape.end());
    mark.offset.push_back(static_cast<int64_t>(pieces.size() / copies) * (are_peers ? -1 : 1));
    // Folded passes may hold the samples in any order.
    if (!are_peers) whole.sketch.clear();
  }
  join_statistics(pieces, weight, whole);
  return whole;
}

std::optional<TensorInfo> join_addends(const Tensors& pieces, size_t copies, bool is_at_once) {
  const double weight = 1 / static_cast<double>(copies);
  TensorInfo whole = linear_total(pieces, weight);
  whole.placement = is_at_once ? std::nullopt : pieces[0]->placement;
  if (is_at_once) whole.shape = pieces[0]->placement->global_shape;
  double sum = 0;
  double squares = 0;
  for (const TensorInfo* piece : pieces) {
    if (!is_at_once && (piece->shape != whole.shape || piece->placement != whole.placement))
      return std::nullopt;
    if (count_of(*piece) == 0) continue;
    sum += weight * to_double(piece->mean.value_or(0.0)) * count_of(*piece);
    squares += weight * std::pow(norm_of(*piece), 2);
  }
  if (pieces[0]->mean) whole.mean = sum / count_of(whole);
  whole.norm = whole.kept_norm = std::sqrt(squares);
  if (whole.mean && (count_of(whole) == 1 || !std::isfinite(sum))) {
    whole.max = whole.min = whole.norm = whole.mean;
  }
  return whole;
}

std::optional<TensorInfo> join(const Tensors& pieces, const Joining& joining, bool are_peers) {
  if (joining.form == kCopy) return *pieces[joining.chosen];
  return joining.form == kShard ? join_shards(pieces, joining.copies, are_peers)
                                : join_addends(pieces, joining.copies, false);
}

void multiply(TensorInfo& tensor, double scale) {
  for (std::optional<Number>* figure : {&tensor.max, &tensor.min, &tensor.mean, &tensor.norm}) {
    if (*figure) *figure = to_double(**figure) * scale;
  }
  for (double& bucket : tensor.sketch) bucket *= scale;
  tensor.kept_norm *= scale;
  tensor.checksum.clear();
  tensor.data_name.clear();
}

Tensors tensors_of(std::span<const Piece> pieces) {
  Tensors tensors;
  for (const Piece& piece : pieces) tensors.push_back(piece.tensor.get());
  return tensors;
}

// Some peers may be copies of others, as when data-parallel ranks are given the same batch.
std::vector<size_t> likely_copies(const Pieces& pieces) {
  std::map<uint64_t, size_t> counts;
  size_t most = 1;
  for (size_t peer = 0; peer < pieces.peers; ++peer)
    most = std::max(most, ++counts[fingerprint(*pieces.all[peer].tensor)]);
  std::vector<size_t> choices{1};
  for (size_t copies = 2; copies <= most && copies < pieces.peers; ++copies) {
    if (pieces.peers % copies == 0) choices.push_back(copies);
  }
  return choices;
}

bool is_mean_to_come(const TensorInfo& tensor) {
  return std::ranges::any_of(tensor.distribution["placements"].items(), [](const Json& placement) {
    return placement["Partial"]["reduce_op"].text() == "avg";
  });
}

}  // namespace

std::set<int64_t> Pieces::ranks() const {
  std::set<int64_t> found;
  for (const Piece& piece : all) found.insert(piece.rank);
  return found;
}

bool Pieces::has_files() const {
  return std::ranges::none_of(all, [](const Piece& piece) { return piece.file.empty(); });
}

bool Pieces::do_peers_agree() const {
  for (size_t at = 0; at < all.size(); ++at) {
    if (at % peers > 0 && !agree(*all[at].tensor, *all[at - at % peers].tensor)) return false;
  }
  return true;
}

bool Pieces::do_passes_agree() const {
  for (size_t at = peers; at < all.size(); ++at) {
    if (!agree(*all[at].tensor, *all[at % peers].tensor)) return false;
  }
  return true;
}

bool Pieces::do_copies_agree() const {
  return recipe.is_at_once || ((recipe.of_peers.form != kCopy || do_peers_agree()) &&
                               (recipe.of_passes.form != kCopy || do_passes_agree()));
}

double Pieces::weight(size_t piece) const {
  const auto factor = [](const Joining& joining, size_t position) {
    if (joining.form != kCopy) return 1 / static_cast<double>(joining.copies);
    return position == joining.chosen ? 1.0 : 0.0;
  };
  return recipe.scale * (recipe.is_at_once ? 1
                                           : factor(recipe.of_peers, piece % peers) *
                                                 factor(recipe.of_passes, piece / peers));
}

std::optional<TensorInfo> make_whole(const Pieces& pieces, const Recipe& recipe) {
  std::optional<TensorInfo> whole;
  if (recipe.is_at_once) {
    const Tensors all = tensors_of(pieces.all);
    whole = recipe.of_passes.form == kSum ? join_addends(all, recipe.of_passes.copies, true)
                                          : join_shards(all, 1, false);
  } else {
    const bool is_copy = recipe.of_passes.form == kCopy;
    std::vector<TensorInfo> passes;
    for (size_t pass = 0; pass < pieces.passes(); ++pass) {
      if (is_copy && pass != recipe.of_passes.chosen) continue;
      whole = join(tensors_of(std::span(pieces.all).subspan(pass * pieces.peers, pieces.peers)),
                   recipe.of_peers, true);
      if (!whole) return std::nullopt;
      if (!is_copy) passes.push_back(std::move(*whole));
    }
    Tensors tensors;
    for (const TensorInfo& pass : passes) tensors.push_back(&pass);
    if (!is_copy) whole = join(tensors, recipe.of_passes, false);
  }
  if (whole && recipe.scale != 1) multiply(*whole, recipe.scale);
  return whole;
}

std::vector<Recipe> recipes_for(const Pieces& pieces, bool may_be_sum) {
  const TensorInfo& first = *pieces.all[0].tensor;
  const Tensors all = tensors_of(pieces.all);
  may_be_sum = may_be_sum || compact_json(first.distribution).find("Partial") != kNone;
  std::vector<Recipe> recipes;
  const size_t cover = pieces.passes() > 1 ? covers(all) : 0;
  if (cover > 0 &&
      covers(Tensors(all.begin(),
                     all.begin() + std::ssize(all) / static_cast<int64_t>(pieces.passes()))) == 0) {
    recipes.push_back({{}, {kShard}, true});
    for (size_t copies = 1; may_be_sum && copies < cover; ++copies) {
      if (cover % copies == 0) recipes.push_back({{}, {kSum, 0, copies}, true});
    }
    return recipes;
  }
  std::vector<Joining> of_peers{{kCopy}};
  // Shards are not alike, unless they are constant.
  const bool are_alike = fingerprint(first) != 0 && pieces.do_peers_agree();
  for (const Form form : {kShard, kSum}) {
    if (pieces.peers == 1 || (form == kSum ? !may_be_sum : are_alike)) continue;
    for (const size_t copies : likely_copies(pieces)) of_peers.push_back({form, 0, copies});
  }
  if (is_mean_to_come(first)) of_peers.push_back({kSum, 0, pieces.peers});
  for (const Form form : {kCopy, kShard, kSum}) {
    if (form != kCopy && (pieces.passes() == 1 || (form == kSum && !may_be_sum))) break;
    for (const Joining& joining : of_peers) recipes.push_back({joining, {form}});
  }
  return recipes;
}

Recipe plain_recipe(const Pieces& pieces) {
  if (pieces.all.size() == 1) return {};
  const std::vector<Recipe> recipes = recipes_for(pieces, false);
  if (recipes[0].is_at_once) return recipes[0];
  return {{pieces.do_peers_agree() ? kCopy : kShard}, {pieces.do_passes_agree() ? kCopy : kShard}};
}

std::string ranks_text(const std::set<int64_t>& ranks) {
  constexpr size_t kShown = 8;
  std::vector<int64_t> shown(ranks.begin(), ranks.end());
  shown.resize(std::min(shown.size(), kShown));
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(shown, ", "),
                     ranks.size() > kShown ? ", ..." : "");
}

bool have_like_sketches(const TensorInfo& a, const TensorInfo& b) {
  return !a.sketch.empty() && !b.sketch.empty() && a.placement == b.placement;
}

void describe(const Pieces& pieces, TensorInfo& whole) {
  constexpr std::array<std::string_view, 3> kForms{"copies", "shards", "addends"};
  const auto words = [&](size_t count, const Joining& joining) {
    return fmt::format("{} {}", count, kForms[static_cast<size_t>(joining.form)]);
  };
  const Recipe& recipe = pieces.recipe;
  std::vector<std::string> parts;
  if (recipe.is_at_once) {
    parts.push_back(words(pieces.all.size(), recipe.of_passes));
  } else {
    if (pieces.passes() > 1) parts.push_back(words(pieces.passes(), recipe.of_passes));
    if (pieces.peers > 1) parts.push_back(words(pieces.peers, recipe.of_peers));
  }
  std::string text = ranks_text(pieces.ranks());
  if (!parts.empty()) text += fmt::format(", as {}", fmt::join(parts, ", each of "));
  if (recipe.scale != 1) text += fmt::format(", times {:.4g}", recipe.scale);
  whole.form = Json::Object{{"from", std::move(text)}};
  if (pieces.all.size() > 1) whole.distribution = {};
}

}  // namespace tensorprobe::merge
