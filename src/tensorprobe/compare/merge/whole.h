#pragma once

// A tensor of a parallel run is in pieces: one for each peer, in each pass that is folded. These
// are the ways in which pieces make up the whole.

#include <set>
#include <vector>

#include "tensorprobe/recording/record.h"

namespace tensorprobe::merge {

struct Piece {
  Value::Tensor tensor;
  int64_t rank;
  std::string file;  // Empty if it was not saved.
};

enum class Form : uint8_t { kCopy, kShard, kSum };

struct Joining {
  Form form = Form::kCopy;
  size_t chosen = 0;  // The copy that stands for all.
  size_t copies = 1;  // How often each shard or addend is there.
};

struct Recipe {
  Joining of_peers;
  Joining of_passes;
  bool is_at_once =
      false;  // All pieces lie in one tensor by their placements, as `of_passes` says.
  double scale = 1;
};

// Where a piece lies in the whole, and its shape in those terms.
struct Box {
  Shape shape;
  Placement placement;
};

struct Pieces {
  std::vector<Piece> all;  // The peers of the first pass, then those of the next.
  size_t peers = 1;
  Recipe recipe;
  std::vector<Box> boxes;  // For each piece, if its file has shown that.

  size_t passes() const { return all.size() / peers; }
  std::set<int64_t> ranks() const;
  bool has_files() const;
  // Whether those of each pass, or the passes, are all the same.
  bool do_peers_agree() const;
  bool do_passes_agree() const;
  bool do_copies_agree() const;       // Those that the recipe takes for copies.
  double weight(size_t piece) const;  // Its factor in the whole's sketch.
};

// Of a sum, only the sketch and the mean are known, and it has no `max`. Shards whose place is not
// known have the sum of their own sketches, under a placement that only like shards share.
// Nothing if the pieces do not fit the recipe.
std::optional<TensorInfo> make_whole(const Pieces& pieces, const Recipe& recipe);

// The recipes that could apply, the likeliest first, each with the first of its copies.
std::vector<Recipe> recipes_for(const Pieces& pieces, bool may_be_sum);

// With no other run to go by: pieces that differ are shards.
Recipe plain_recipe(const Pieces& pieces);

// "rank 1", "ranks 0, 1".
std::string ranks_text(const std::set<int64_t>& ranks);

bool have_like_sketches(const TensorInfo& a, const TensorInfo& b);

// Notes in the whole's `form` whose pieces it is made of, and how.
void describe(const Pieces& pieces, TensorInfo& whole);

}  // namespace tensorprobe::merge
