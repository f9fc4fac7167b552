// Myers's greedy algorithm. Row d of the table holds, for each diagonal, how far into `a` a path
// with d insertions and deletions gets.

#include "tensorprobe/compare/sequence_diff.h"

#include <algorithm>

namespace tensorprobe {
namespace {

using Keys = std::span<const uint64_t>;

constexpr ptrdiff_t kMostEdits = 1024;
constexpr ptrdiff_t kUnreached = -1;

struct Point {
  ptrdiff_t x;
  ptrdiff_t y;
};

class Search {
 public:
  Search(Keys a, Keys b) : a_(a), b_(b) {}

  // Appends the matches on the best path within the budget, and returns where it ends.
  Point run(Point origin, Matches& out) {
    const Point goal{std::ssize(a_), std::ssize(b_)};
    Point best{0, 0};
    ptrdiff_t best_edits = 0;
    for (ptrdiff_t edits = 0; edits <= kMostEdits && best.x + best.y < goal.x + goal.y; ++edits) {
      for (ptrdiff_t diagonal = -edits; diagonal <= edits; diagonal += 2) {
        ptrdiff_t x = enter(edits, diagonal).x;
        while (x != kUnreached && x < goal.x && x - diagonal < goal.y &&
               a_[static_cast<size_t>(x)] == b_[static_cast<size_t>(x - diagonal)]) {
          ++x;
        }
        table_.push_back(x);
        if (x != kUnreached && 2 * x - diagonal > best.x + best.y) {
          best = {x, x - diagonal};
          best_edits = edits;
        }
      }
    }
    trace_back(best_edits, best.x - best.y, origin, out);
    return best;
  }

 private:
  struct Entry {
    ptrdiff_t x;
    ptrdiff_t from_diagonal;
  };

  ptrdiff_t reached(ptrdiff_t edits, ptrdiff_t diagonal) const {
    if (diagonal < -edits || diagonal > edits) return kUnreached;
    return table_[static_cast<size_t>(edits * (edits + 1) / 2 + (diagonal + edits) / 2)];
  }

  // Where the last edit puts a path on this diagonal.
  Entry enter(ptrdiff_t edits, ptrdiff_t diagonal) const {
    if (edits == 0) return {0, 0};
    ptrdiff_t skip_a = reached(edits - 1, diagonal - 1);
    ptrdiff_t skip_b = reached(edits - 1, diagonal + 1);
    skip_a = skip_a == kUnreached || skip_a == std::ssize(a_) ? kUnreached : skip_a + 1;
    if (skip_b - diagonal > std::ssize(b_)) skip_b = kUnreached;
    return skip_a > skip_b ? Entry{skip_a, diagonal - 1} : Entry{skip_b, diagonal + 1};
  }

  void trace_back(ptrdiff_t edits, ptrdiff_t diagonal, Point origin, Matches& out) const {
    const auto before = std::ssize(out);
    for (; edits >= 0; --edits) {
      const Entry entry = enter(edits, diagonal);
      for (ptrdiff_t x = reached(edits, diagonal) - 1; x >= entry.x; --x) {
        out.emplace_back(origin.x + x, origin.y + x - diagonal);
      }
      diagonal = entry.from_diagonal;
    }
    std::reverse(out.begin() + before, out.end());
  }

  Keys a_;
  Keys b_;
  std::vector<ptrdiff_t> table_;
};

}  // namespace

Matches common_subsequence(Keys a, Keys b) {
  Matches matches;
  matches.reserve(std::min(a.size(), b.size()));
  for (Point origin{0, 0}; !a.empty() && !b.empty();) {
    const Point end = Search(a, b).run(origin, matches);
    a = a.subspan(static_cast<size_t>(end.x));
    b = b.subspan(static_cast<size_t>(end.y));
    origin = {origin.x + end.x, origin.y + end.y};
  }
  return matches;
}

void match_in_rounds(Rounds::Items a, Rounds::Items b, const Rounds& rounds, size_t round) {
  if (a.empty() || b.empty()) return;
  if (round == rounds.count) return rounds.on_gap(a, b);
  const auto keys = [&](size_t side, Rounds::Items items) {
    std::vector<uint64_t> list;
    for (const size_t item : items) list.push_back(rounds.key(side, item, round));
    return list;
  };
  size_t a_next = 0;
  size_t b_next = 0;
  for (const auto& [at_a, at_b] : common_subsequence(keys(0, a), keys(1, b))) {
    match_in_rounds(a.subspan(a_next, at_a - a_next), b.subspan(b_next, at_b - b_next), rounds,
                    round + 1);
    rounds.on_match(a[at_a], b[at_b]);
    a_next = at_a + 1;
    b_next = at_b + 1;
  }
  match_in_rounds(a.subspan(a_next), b.subspan(b_next), rounds, round + 1);
}

}  // namespace tensorprobe
