#include "tensorprobe/compare/merge/saved_shards.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/saved_tensor.h"
#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

// Unrelated tensors are further apart than this, and a wrong order leaves a part unrelated.
constexpr double kMostErrorInOrder = 0.35;
constexpr double kSurelyInOrder = 0.05;
// A fused weight has up to so many parts, as q, k and v are, each of which is cut by itself.
constexpr int64_t kMostFused = 3;
constexpr int64_t kMostFlattened = 64;

template <typename Use>
auto with_values(const Piece& piece, Use use) {
  const TensorFile file(piece.file);
  TensorReader reader(file, as_recorded(file, *piece.tensor));
  const View& view = reader.view();
  if (view.strides == row_major_strides(view.shape)) return use(view);
  std::string packed;
  for_each_chunk(view, [&](std::string_view bytes) { packed += bytes; });
  return use(contiguous_view(packed.data(), view.dtype, view.shape));
}

// Seen flat, shards always interleave: each is cut into `runs`, and the whole takes one run of each
// shard in turn. That covers any axis, fused parts and flattened axes.
struct Cut {
  int64_t runs = 1;
  int64_t shards = 1;
  size_t axis = 0;
};
struct Arrangement {
  Cut of_peers;
  Cut of_passes;
  Shape shape;  // Of the whole.
};

std::vector<Cut> cuts_for(const Shape& shape, const Joining& joining, size_t shards) {
  if (joining.form != Form::kShard) return {{}};
  std::vector<Cut> cuts;
  for (int64_t parts = 1; parts <= kMostFlattened; ++parts) {
    int64_t before = 1;
    for (size_t axis = 0; axis < shape.size(); before *= shape[axis++]) {
      if (shape[axis] % parts == 0 && (parts <= kMostFused || axis == 0))
        cuts.push_back({before * parts, static_cast<int64_t>(shards), axis});
    }
  }
  return cuts;
}

std::vector<Arrangement> arrangements(const Pieces& pieces, const TensorInfo& whole) {
  const Shape& shape = pieces.all[0].tensor->shape;
  const Recipe& recipe = pieces.recipe;
  const auto is_like = [&](const Piece& piece) { return piece.tensor->shape == shape; };
  if (!whole.placement && !whole.sketch.empty()) return {{{}, {}, whole.shape}};
  if (!pieces.has_files() || recipe.is_at_once || !std::ranges::all_of(pieces.all, is_like) ||
      (recipe.of_peers.form == Form::kShard && recipe.of_peers.copies > 1)) {
    return {};
  }
  std::vector<Arrangement> found;
  for (const Cut& outer : cuts_for(shape, recipe.of_passes, pieces.passes())) {
    for (const Cut& inner : cuts_for(shape, recipe.of_peers, pieces.peers)) {
      if (std::max(outer.runs, inner.runs) % std::min(outer.runs, inner.runs) != 0) continue;
      Shape joined = shape;
      for (const Cut& cut : {outer, inner}) {
        if (cut.shards > 1) joined[cut.axis] *= cut.shards;
      }
      found.push_back({inner, outer, std::move(joined)});
    }
  }
  return found;
}

Box box_of(const Pieces& pieces, size_t piece, const Arrangement& arrangement) {
  std::array<std::pair<Cut, int64_t>, 2> cuts{{{arrangement.of_passes, piece / pieces.peers},
                                               {arrangement.of_peers, piece % pieces.peers}}};
  if (cuts[1].first.runs < cuts[0].first.runs) std::swap(cuts[0], cuts[1]);
  const auto& [outer, outer_at] = cuts[0];
  const auto& [inner, inner_at] = cuts[1];
  const int64_t between = inner.runs / outer.runs;
  const int64_t length = element_count(pieces.all[piece].tensor->shape) / inner.runs;
  return {{outer.runs, 1, between, 1, length},
          {{outer.runs, outer.shards, between, inner.shards, length},
           {0, outer_at % outer.shards, 0, inner_at % inner.shards, 0}}};
}

// A shard of fused parts lies in a whole with one more axis. It has an equal share along the axis
// on which the last piece is offset.
Box recorded_box(const Pieces& pieces, const TensorInfo& piece) {
  Box box{piece.shape, *piece.placement};
  const std::optional<Placement>& last = pieces.all.back().tensor->placement;
  if (box.shape.size() == box.placement.global_shape.size() || !last) return box;
  box.shape = box.placement.global_shape;
  for (size_t axis = 0; axis < std::min(box.shape.size(), last->offset.size()); ++axis)
    box.shape[axis] -= std::clamp<int64_t>(last->offset[axis], 0, box.shape[axis]);
  return box;
}

struct Sketches {
  std::vector<double> values;
  std::vector<double> positions;
  std::vector<Box> boxes;
};

Sketches sketch_in(const Pieces& pieces, const TensorInfo& whole, const Arrangement& arrangement) {
  if (!whole.placement && !whole.sketch.empty()) return {whole.sketch, whole.positions};
  Sketches found{std::vector<double>(kBuckets), std::vector<double>(kBuckets)};
  for (size_t at = 0; at < pieces.all.size(); ++at) {
    const Box& box = found.boxes.emplace_back(box_of(pieces, at, arrangement));
    if (pieces.weight(at) == 0) continue;
    const Summary summary = with_values(pieces.all[at], [&](const View& view) {
      return summarize(contiguous_view(view.data, view.dtype, box.shape),
                       {.placement = box.placement});
    });
    for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
      found.values[bucket] += pieces.weight(at) * summary.sketch[bucket];
      found.positions[bucket] += summary.positions[bucket];
    }
  }
  if (whole.positions.empty()) found.positions.clear();
  return found;
}

double error_between(std::span<const double> a, std::span<const double> b) {
  const double distance = sketch_distance(a, b);
  return distance == 0 ? 0 : distance / std::max(sketch_norm(a), sketch_norm(b));
}

}  // namespace

void read_sketches(Pieces& pieces) {
  for (Piece& piece : pieces.all) {
    if (piece.file.empty() || !piece.tensor->sketch.empty() || count_of(*piece.tensor) == 0)
      continue;
    const Summary found = with_values(piece, [](const View& view) { return summarize(view); });
    auto info = std::make_shared<TensorInfo>(*piece.tensor);
    std::tie(info->max, info->min, info->mean, info->norm) =
        std::tie(found.max, found.min, found.mean, found.norm);
    std::tie(info->nan_count, info->inf_count, info->masked_count, info->kept_norm) =
        std::tie(found.nan_count, found.inf_count, found.masked_count, found.kept_norm);
    info->sketch.assign(found.sketch.begin(), found.sketch.end());
    if (found.nan_count + found.inf_count + found.masked_count > 0)
      info->positions.assign(found.positions.begin(), found.positions.end());
    piece.tensor = std::move(info);
  }
}

void place_by_files(std::array<Pieces*, 2> pieces, std::array<TensorInfo*, 2> wholes,
                    bool must_be_in_order) {
  if (count_of(*wholes[0]) == 0) return;
  const std::array ways{arrangements(*pieces[0], *wholes[0]), arrangements(*pieces[1], *wholes[1])};
  std::array<std::map<size_t, Sketches>, 2> known;
  const auto sketches = [&](size_t side, size_t way) -> Sketches& {
    const auto [entry, is_new] = known[side].try_emplace(way);
    if (is_new) entry->second = sketch_in(*pieces[side], *wholes[side], ways[side][way]);
    return entry->second;
  };
  std::optional<std::array<size_t, 2>> best;
  double least = must_be_in_order ? INFINITY : kMostErrorInOrder;
  for (size_t at = 0; at < ways[0].size() * ways[1].size() && least > kSurelyInOrder; ++at) {
    const std::array way{at / ways[1].size(), at % ways[1].size()};
    if (ways[0][way[0]].shape != ways[1][way[1]].shape) continue;
    const double error = error_between(sketches(0, way[0]).values, sketches(1, way[1]).values);
    // Among ways that are all wrong, the plainest stands.
    if (error >= (best ? least / 2 : least)) continue;
    least = error;
    best = way;
  }
  for (size_t side = 0; best && side < 2; ++side) {
    Sketches& found = sketches(side, (*best)[side]);
    wholes[side]->sketch = std::move(found.values);
    wholes[side]->positions = std::move(found.positions);
    wholes[side]->shape = ways[side][(*best)[side]].shape;
    wholes[side]->placement.reset();
    pieces[side]->boxes = std::move(found.boxes);
  }
}

std::vector<double> errors_by_files(const Pieces& pieces, const Pieces& whole) {
  const Recipe& recipe = pieces.recipe;
  if (whole.all.size() != 1 || !whole.has_files() || !pieces.has_files() ||
      recipe.of_peers.form == Form::kSum || recipe.of_passes.form == Form::kSum) {
    return {};
  }
  return with_values(whole.all[0], [&](const View& all) {
    std::vector<double> errors;
    for (size_t at = 0; at < pieces.all.size(); ++at) {
      const TensorInfo& piece = *pieces.all[at].tensor;
      if (pieces.boxes.empty() && !piece.placement) return std::vector<double>();
      const Box box = pieces.boxes.empty() ? recorded_box(pieces, piece) : pieces.boxes[at];
      const Shape& extents = box.placement.global_shape;
      if (extents.size() != box.shape.size() || extents.size() != box.placement.offset.size() ||
          element_count(extents) != element_count(all.shape) ||
          element_count(box.shape) != element_count(piece.shape)) {
        return std::vector<double>();
      }
      View part{all.data, all.dtype, box.shape, row_major_strides(extents)};
      for (size_t axis = 0; axis < extents.size(); ++axis) {
        const int64_t offset = box.placement.offset[axis];
        if (offset < 0 || box.shape[axis] > extents[axis] - offset) return std::vector<double>();
        part.data += offset * part.strides[axis] * static_cast<int64_t>(traits(all.dtype).size);
      }
      Sketch own =
          with_values(pieces.all[at], [](const View& view) { return summarize(view).sketch; });
      for (double& bucket : own) bucket *= recipe.scale;
      errors.push_back(error_between(own, summarize(part).sketch));
    }
    return errors;
  });
}

}  // namespace tensorprobe::merge
