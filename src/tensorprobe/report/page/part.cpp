#include "tensorprobe/report/page/part.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/omissions.h"
#include "tensorprobe/report/page/counterparts.h"
#include "tensorprobe/report/page/details.h"
#include "tensorprobe/report/page/outline.h"
#include "tensorprobe/report/page/series.h"

namespace tensorprobe::page {
namespace {

void summarise(std::span<const Mark> marks, Part& part) {
  std::vector<double> values;
  for (const Mark& mark : marks) {
    ++part.counts[static_cast<size_t>(mark.status)];
    part.nan = std::max(part.nan, mark.nan);
    if (!std::isnan(mark.value)) values.push_back(mark.value);
  }
  if (values.empty()) return;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  part.median = *middle;
  part.largest = *std::max_element(middle, values.end());
}

// The pieces of a step, before they have numbers.
struct Packed {
  std::string tree;
  std::string series;
  std::vector<std::string> outlines;
  std::vector<std::string> details;
};

// Whether a cause may lie in it, or comes to it before the backward pass has spread it everywhere.
bool is_near_a_cause(const StepPair& pair, std::span<const Mark> marks) {
  if (!pair.blamed.empty() || find_omission(pair)) return true;
  for (size_t row = 0; row < pair.target.size() && !pair.target[row].record->is_gradient; ++row) {
    if (marks[row].status == Status::kDiffers)
      return pair.target[row].family == Family::kCollective;
  }
  return false;
}

void pack_whole_step(const Sheet& sheet, bool has_records, bool has_series, Packed& packed) {
  const ModelTree tree = model_tree(sheet.rows, sheet.recomputation);
  if (has_records) {
    Packer branches;
    pack_tree(tree, branches);
    packed.tree = branches.finish();
  }
  if (!has_series) return;
  Packer series;
  pack_series(sheet.rows, find_series(sheet.rows, tree), series);
  packed.series = series.finish();
}

void pack_block(const Sheet& sheet, size_t block, std::span<const Mark> marks, Packed& packed) {
  Packer outline;
  Packer details;
  for (size_t row = block * kBlockRows; row < std::min(marks.size(), (block + 1) * kBlockRows);
       ++row) {
    pack_outline(sheet, row, marks[row], outline);
    pack_details(sheet, row, details);
  }
  packed.outlines[block] = outline.finish();
  packed.details[block] = details.finish();
}

}  // namespace

size_t Part::row_of(const RecordPlace& place) const {
  if (!place.is_golden) return place.index < target_rows ? place.index : kNone;
  const auto found = std::ranges::lower_bound(golden_only, place.index);
  if (found == golden_only.end() || *found != place.index) return kNone;
  return target_rows + static_cast<size_t>(found - golden_only.begin());
}

size_t Part::pieces() const {
  return details(blocks()) - tree + (series != kNone ? 1 : 0) + (communications != kNone ? 1 : 0);
}

void Part::move_pieces_by(size_t offset) {
  for (size_t* piece : {&tree, &series, &communications}) {
    if (*piece != kNone) *piece += offset;
  }
}

void Part::renumber(std::vector<size_t>& order) {
  const size_t end = details(blocks());
  const size_t first = std::exchange(tree, order.size());
  for (size_t piece = first; piece < end; ++piece) order.push_back(piece);
  for (size_t* piece : {&series, &communications}) {
    if (*piece != kNone) order.push_back(std::exchange(*piece, order.size()));
  }
}

Part pack_part(const Rows& rows, const PartOptions& options, std::vector<std::string>& pieces) {
  const Graph& target = rows.target();
  const StepPair* pair = rows.pair();
  Part part{options.step,  options.rank,      target.trace().folder, !target.trace().is_ours,
            target.size(), rows.golden_only()};
  if (pair != nullptr) part.blamed = pair->blamed;
  for (auto& [row, cause] : part.blamed) {
    if (row >= target.size()) row = rows.row_of_golden(row - target.size());
  }

  const int threads = rows.size() > kBlockRows / 4 ? available_cores() : 1;
  std::vector<Mark> marks(rows.size());
  parallel_for(part.blocks(), threads, [&](size_t block) {
    for (size_t row = block * kBlockRows; row < block * kBlockRows + part.rows_in(block); ++row)
      marks[row] = mark_of(rows, row);
  });
  summarise(marks, part);
  const bool has_records = !options.is_spare || pair == nullptr || is_near_a_cause(*pair, marks);

  Sheet sheet{rows};
  Packed packed{.outlines = std::vector<std::string>(part.blocks()),
                .details = std::vector<std::string>(part.blocks())};
  const std::array<std::function<void()>, 4> tasks{
      [&] {
        if (has_records) sheet.flows[0].emplace(target);
      },
      [&] { pack_whole_step(sheet, has_records, options.has_others, packed); },
      [&] {
        if (has_records && !rows.golden_only().empty()) sheet.flows[1].emplace(pair->golden);
      },
      [&] {
        if (options.has_others) part.gradient_norm = gradient_norm(target);
      }};
  parallel_for(tasks.size(), threads, [&](size_t task) { tasks[task](); });
  parallel_for(has_records ? part.blocks() : 0, threads,
               [&](size_t block) { pack_block(sheet, block, marks, packed); });

  const auto add = [&](std::string piece) {
    pieces.push_back(std::move(piece));
    return pieces.size() - 1;
  };
  part.tree = add(std::move(packed.tree));
  std::ranges::move(packed.outlines, std::back_inserter(pieces));
  std::ranges::move(packed.details, std::back_inserter(pieces));
  if (options.has_others) part.series = add(std::move(packed.series));
  if (Packer out; options.has_others && pack_communications(target, options.rank, marks, out))
    part.communications = add(out.finish());
  return part;
}

}  // namespace tensorprobe::page
