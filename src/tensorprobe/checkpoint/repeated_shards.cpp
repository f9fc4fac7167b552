#include "tensorprobe/checkpoint/repeated_shards.h"

#include <map>

namespace tensorprobe::checkpoint {

void move_repeated_shards(Weight& weight, std::vector<Replica>& replicas) {
  const auto alone = [&](Piece piece) {
    piece.box.origin.assign(piece.box.origin.size(), 0);
    return Weight{weight.name, weight.dtype, piece.box.shape, {piece}, {}, weight.keys};
  };
  std::map<std::pair<Shape, Shape>, size_t> positions;
  for (const Piece& piece : std::exchange(weight.pieces, {})) {
    const auto [position, is_new] =
        positions.try_emplace({piece.box.origin, piece.box.shape}, weight.pieces.size());
    if (is_new) {
      weight.pieces.push_back(piece);
      continue;
    }
    const Piece& first = weight.pieces[position->second];
    replicas.push_back(
        {alone(first), alone(piece),
         first.file->filename().string() + " and " + piece.file->filename().string()});
  }
}

}  // namespace tensorprobe::checkpoint
