#include "tensorprobe/nan/extract.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

void tally(const Graph& graph, Extract& extract) {
  extract.records = std::ssize(graph);
  for (const Node& node : graph.nodes()) {
    extract.has_gradients = extract.has_gradients || node.record->phase == Phase::kBackward;
    extract.shows_calls = extract.shows_calls || node.record->kind == RecordKind::kCall;
    for (const Leaf& leaf : node.leaves) {
      const TensorInfo* tensor = leaf.tensor;
      if (tensor == nullptr || rounding_of(*tensor) == 0 || count_of(*tensor) == 0) continue;
      ++(has_values(*tensor) ? extract.tensors : extract.unread_tensors);
    }
  }
  if (extract.unread_tensors < extract.tensors) return;
  extract.shortage = fmt::format(
      "{}: too little to check: {} of {} floating-point tensors have values (task \"{}\")",
      extract.folder.string(), extract.tensors, extract.tensors + extract.unread_tensors,
      graph.trace().task);
}

Extract extract_of(const Graph& graph, const Location& location, const Carryover& earlier) {
  const Trace& trace = graph.trace();
  Extract extract{trace.problems, true, trace.folder, "", trace.world_size};
  tally(graph, extract);
  // A process beside a rank's own only shares its number.
  const std::vector<Exchange> exchanges =
      location.extra_process == 0 ? find_exchanges(graph, location.rank) : std::vector<Exchange>();
  ChannelBook book;
  for (const Exchange& exchange : exchanges)
    extract.passages.push_back(book.passage_of(exchange.key));
  extract.traced = trace_taints(graph, location, exchanges, earlier, book);
  extract.contributions = contributions_of(graph, location, exchanges, book);
  extract.channels = book.channels();
  return extract;
}

}  // namespace

Extract read_extract(const Location& location, const Carryover& earlier,
                     std::optional<Graph>& graph) {
  try {
    return extract_of(graph.emplace(read_trace(location)), location, earlier);
  } catch (const Error& error) {
    graph.reset();
    return {.unreadable = {error.what()}};
  }
}

}  // namespace tensorprobe
