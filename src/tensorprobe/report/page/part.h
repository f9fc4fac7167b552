#pragma once

#include <array>
#include <vector>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/report/page/marks.h"
#include "tensorprobe/report/page/spool.h"
#include "tensorprobe/report/page/stack_index.h"

namespace tensorprobe::page {

inline constexpr size_t kBlockRows = 2048;

// What is kept of one step of one rank once its records have been packed.
struct Part {
  int64_t step = 0;
  int64_t rank = 0;
  Path folder;
  bool has_guessed_flow = false;
  size_t target_rows = 0;
  std::vector<size_t> golden_only;
  std::vector<std::pair<size_t, size_t>> blamed;  // Rows, each with the number of a cause.

  size_t stack_list = 0;

  // For the map of the job.
  std::array<size_t, kStatusCount> counts{};
  NanLevel nan = NanLevel::kNo;
  double largest = kUnknown;  // Of the marks' values.
  double median = kUnknown;
  double gradient_norm = kUnknown;

  // Pieces. The tree is followed by the outline of each block, and those by the details of each.
  size_t tree = kNone;
  size_t communications = kNone;
  size_t series = kNone;

  size_t rows() const { return target_rows + golden_only.size(); }
  size_t blocks() const { return (rows() + kBlockRows - 1) / kBlockRows; }
  size_t rows_in(size_t block) const { return std::min(kBlockRows, rows() - block * kBlockRows); }
  size_t outline(size_t block) const { return tree + 1 + block; }
  size_t details(size_t block) const { return outline(blocks()) + block; }

  size_t row_of(const RecordPlace& place) const;  // Or kNone.

  size_t pieces() const;
  void move_pieces_by(size_t offset);

  // Appends the numbers of its pieces to `order`, and takes their places there for its new ones.
  void renumber(std::vector<size_t>& order);
};

struct PartOptions {
  int64_t step;
  int64_t rank;
  bool has_others;  // Whether the job has other steps or ranks to hold it against.
  // The page will have no room for it, unless it holds a cause or is the first to be reached by
  // one. If not, the pieces of its records are left empty.
  bool is_spare = false;
};

// The numbers of its pieces are their places in `pieces`. It has no list of stacks yet.
Part pack_part(const Rows& rows, const PartOptions& options, std::vector<std::string>& pieces);

}  // namespace tensorprobe::page
