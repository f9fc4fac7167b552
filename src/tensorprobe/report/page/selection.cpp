#include "tensorprobe/report/page/selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/report/page/html.h"

namespace tensorprobe::page {
namespace {

class Selector {
 public:
  Selector(std::span<const Part> parts, std::span<const Focus> foci, const Spool& spool,
           uint64_t room)
      : parts_(parts), spool_(spool), left_(static_cast<int64_t>(room)), taken_(spool.count()) {
    std::ranges::copy_if(foci, std::back_inserter(foci_),
                         [](Focus focus) { return focus.part != kNone; });
    if (foci_.empty() && !parts.empty()) foci_.push_back({0, 0});
    for (Focus& focus : foci_) focus.row = focus.row == kNone ? 0 : focus.row;
  }

  Selection run() {
    if (parts_.empty()) return {taken_};
    const std::vector<size_t> nearest = parts_by_nearness(parts_, foci_[0].part);
    take_outline(parts_[foci_[0].part], true);
    take_around(foci_[0], 0, true);
    for (const Focus focus : foci_) {
      if (take_outline(parts_[focus.part])) take_around(focus, 1);
    }
    for (const size_t part : nearest) {
      if (parts_[part].step == parts_[foci_[0].part].step) take(parts_[part].communications);
    }
    take_series(left_ / 3);
    for (const Focus focus : foci_) take_around(focus, parts_[focus.part].blocks());
    for (const size_t part : nearest) {
      if (!take_outline(parts_[part])) continue;
      take(parts_[part].communications);
      take_around({part, 0}, parts_[part].blocks());
    }
    take_series(left_);
    for (const size_t part : nearest) take(parts_[part].communications);
    return {taken_, describe_loss()};
  }

 private:
  int64_t cost(size_t piece) const {
    return piece == kNone || taken_[piece]
               ? 0
               : static_cast<int64_t>(embedded_size(spool_.size_of(piece)));
  }

  bool take(size_t piece, bool is_forced = false) {
    if (piece == kNone || taken_[piece]) return true;
    if (!spool_.has(piece) || (cost(piece) > left_ && !is_forced)) return false;
    left_ -= cost(piece);
    taken_[piece] = true;
    return true;
  }

  // The tree needs all of its rows, so they come whole or not at all.
  bool take_outline(const Part& part, bool is_forced = false) {
    if (taken_[part.tree]) return true;
    if (spool_.size_of(part.tree) == 0) return false;
    int64_t total = 0;
    for (size_t piece = part.tree; piece < part.outline(part.blocks()); ++piece)
      total += cost(piece);
    if (total > left_ && !is_forced) return false;
    for (size_t piece = part.tree; piece < part.outline(part.blocks()); ++piece) take(piece, true);
    return true;
  }

  void take_around(Focus focus, size_t reach, bool is_forced = false) {
    const Part& part = parts_[focus.part];
    if (!taken_[part.tree]) return;
    const size_t middle = focus.row / kBlockRows;
    for (size_t distance = 0; distance <= reach; ++distance) {
      for (const size_t block : {middle - distance, middle + distance}) {
        if (block < part.blocks() && !take(part.details(block), is_forced)) return;
      }
    }
  }

  // Every n-th step, counted from the first focus, whose own rank comes first.
  void take_series(int64_t share) {
    const Part& first = parts_[foci_[0].part];
    std::vector<int64_t> ordinals;
    ordinals.reserve(parts_.size());
    for (size_t part = 0; part < parts_.size(); ++part)
      ordinals.push_back(
          part == 0 ? 0 : ordinals.back() + (parts_[part].step != parts_[part - 1].step ? 1 : 0));
    const auto coarseness = [&](size_t part) {
      const auto distance =
          static_cast<uint64_t>(std::abs(ordinals[part] - ordinals[foci_[0].part]));
      return std::tuple(parts_[part].rank != first.rank, -std::countr_zero(distance), distance);
    };
    std::vector<size_t> order(parts_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, coarseness);
    for (const size_t part : order) {
      if (!spool_.has(parts_[part].tree)) continue;
      share -= cost(parts_[part].series);
      if (share < 0) return;
      take(parts_[part].series);
    }
  }

  std::string describe_loss() const {
    size_t all = 0;
    size_t outlined = 0;
    size_t whole = 0;
    size_t lost_parts = 0;
    size_t lost_series = 0;
    size_t lost_links = 0;
    for (const Part& part : parts_) {
      all += part.rows();
      outlined += taken_[part.tree] ? part.rows() : 0;
      lost_parts += taken_[part.tree] ? 0 : 1;
      lost_series += cost(part.series) > 0 ? 1 : 0;
      lost_links += cost(part.communications) > 0 ? 1 : 0;
      for (size_t block = 0; block < part.blocks(); ++block)
        whole += taken_[part.details(block)] ? part.rows_in(block) : 0;
    }
    if (whole == all && lost_series + lost_links == 0) return {};
    std::string text = fmt::format(
        "To stay within its size, the report has {} of {} in full, those nearest to the findings.",
        whole, counted(all, "record"));
    if (outlined > whole)
      text += fmt::format(" Another {} have their name and result, but not their tensors.",
                          outlined - whole);
    const auto add = [&](size_t lost, std::string_view what) {
      if (lost > 0)
        text += fmt::format(" It lacks the {} of {} of the job's {} steps and ranks.", what, lost,
                            parts_.size());
    };
    add(lost_parts, "records");
    add(lost_series, "modules' statistics");
    add(lost_links, "links between ranks");
    return text + " For more, raise --report-size, or name one step's or rank's folder.";
  }

  std::span<const Part> parts_;
  std::vector<Focus> foci_;
  const Spool& spool_;
  int64_t left_;
  std::vector<bool> taken_;
};

}  // namespace

// Steps before a finding tell more than those after it, in which everything differs.
std::vector<size_t> parts_by_nearness(std::span<const Part> parts, size_t focus) {
  const Part& first = parts[focus];
  std::vector<size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const Part& part = parts[index];
    const int64_t distance =
        part.step > first.step ? 2 * (part.step - first.step) : first.step - part.step;
    return std::tuple(distance, part.blamed.empty(), std::abs(part.rank - first.rank));
  });
  return order;
}

Selection select_pieces(std::span<const Part> parts, std::span<const Focus> foci,
                        const Spool& spool, uint64_t room) {
  return Selector(parts, foci, spool, room).run();
}

}  // namespace tensorprobe::page
