#include "tensorprobe/report/page/parcel.h"

namespace tensorprobe::page {

Parcel pack_parcel(const StepPair& pair, bool has_others) {
  std::vector<std::string> pieces;
  Part part = pack_part(Rows(pair), {pair.step, pair.rank, has_others}, pieces);
  pieces.push_back(
      deflated(to_wire(std::tie(pair.target.trace().stacks, pair.golden.trace().stacks))));
  return {std::move(part), bundled(pieces)};
}

Part unpack_parcel(Parcel parcel, StackIndex& stacks, Spool& spool) {
  Part part = std::move(parcel.part);
  std::array<Trace, 2> traces;
  if (parcel.contents.empty()) {
    part.move_pieces_by(spool.add_absent(part.pieces()));
  } else {
    std::vector<std::string> pieces = unbundled(parcel.contents);
    std::tie(traces[0].stacks, traces[1].stacks) =
        from_wire<std::pair<std::vector<Frames>, std::vector<Frames>>>(inflated(pieces.back()));
    pieces.pop_back();
    part.move_pieces_by(spool.add(pieces));
  }
  part.stack_list = stacks.add(traces[0], &traces[1]);
  return part;
}

}  // namespace tensorprobe::page
