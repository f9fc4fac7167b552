#include "tensorprobe/cli/show_command.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

bool is_recording(const Path& path) {
  std::error_code error;
  return path.extension() == ".json" || path.extension() == ".csv" ||
         std::filesystem::is_directory(path, error);
}

std::string overview(const Location& place, const Graph& graph) {
  const Trace& trace = graph.trace();
  return harmless(fmt::format(
      "step {}, rank {}: {} in {}; task {}, level {}, by {}", place.step, place.rank,
      counted(graph.size(), "record"),
      counted(std::ssize(graph.modules()) - std::ranges::count(graph.modules(), ""), "module"),
      trace.task, trace.level,
      trace.is_of_kernels ? "MindSpore"
      : trace.is_ours     ? "tensorprobe"
                          : "msprobe"));
}

// Returns how many records it has printed.
int64_t print_records(const Location& place, const Graph& graph, const ShowRequest& request) {
  int64_t count = 0;
  for (const Node& node : graph.nodes()) {
    if (!request.records.selects(*node.record)) continue;
    if (count++ == 0 && !request.as_json) fmt::print("step {}, rank {}\n", place.step, place.rank);
    if (!request.as_json) {
      fmt::print("{}", describe_record(node));
      continue;
    }
    for (const Leaf& leaf : node.leaves)
      fmt::print("{}\n", compact_json(leaf_row(place, graph, node, leaf)));
  }
  return count;
}

ExitStatus show_recording(const ShowRequest& request) {
  const RecordQuery& query = request.records;
  const bool is_overview = query.name.empty() && query.module.empty() && !request.as_json;
  int64_t shown = 0;
  const auto problems =
      for_each_graph(request.path, query, [&](const Location& place, const Graph& graph) {
        if (is_overview) fmt::print("{}\n", overview(place, graph));
        shown += is_overview ? 1 : print_records(place, graph, request);
      });
  if (is_overview && shown > 0)
    fmt::print("See the records with --name TEXT or --module PATH; --name '*' shows all.\n");
  std::fflush(stdout);
  fmt::print(stderr, "{}", describe_problems(problems));
  if (shown == 0 && problems.empty())
    fail("{}: no record has that name and module", request.path.string());
  return problems.empty() ? kNothingFound : kCouldNotJudge;
}

}  // namespace

ExitStatus run_show(ShowRequest request) {
  if (is_recording(request.path) || is_recording(request.golden)) {
    if (!request.golden.empty())
      fail("show takes two tensor files, or one recording; for two recordings, use compare");
    return show_recording(request);
  }
  if (request.as_json || !request.records.module.empty() || request.records.step ||
      request.records.rank) {
    fail("{}: --json, --module, --step and --rank are for recordings, and this is none",
         request.path.string());
  }
  request.tensors.name = request.records.name;
  if (request.golden.empty()) {
    print_tensors(request.path, request.tensors, stdout);
    return kNothingFound;
  }
  return print_tensor_pairs(request.path, request.golden, request.tensors, stdout)
             ? kNothingFound
             : kSomethingFound;
}

}  // namespace tensorprobe
