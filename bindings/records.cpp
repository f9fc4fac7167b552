// A recording and a comparison as plain Python values.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <mutex>
#include <thread>

#include "areas.h"
#include "python_json.h"
#include "tensorprobe/inspect/recording_query.h"
#include "tensorprobe/report/pair_order.h"
#include "tensorprobe/report/plain_rows.h"
#include "tensorprobe/report/summary_json.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

using OptionalPath = std::optional<Path>;

void allow_interrupt() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

nb::tuple read_rows(const Path& dump, const std::string& name, const std::string& module,
                    std::optional<int64_t> step, std::optional<int64_t> rank) {
  const RecordQuery query{name, module, step, rank};
  nb::list rows;
  const auto problems = for_each_graph(dump, query, [&](const Location& place, const Graph& graph) {
    allow_interrupt();
    for (const Node& node : graph.nodes()) {
      if (!query.selects(*node.record)) continue;
      for (const Leaf& leaf : node.leaves)
        rows.append(from_json(leaf_row(place, graph, node, leaf)));
    }
  });
  return nb::make_tuple(rows, from_json(Json::Array(problems.begin(), problems.end())));
}

nb::tuple compare_rows(const Path& target, const Path& golden, bool exact,
                       const OptionalPath& noise, std::vector<std::string> ignore,
                       const std::vector<std::string>& tolerances, const OptionalPath& data,
                       const OptionalPath& cell, const OptionalPath& api,
                       const OptionalPath& layer) {
  Criteria criteria{
      .is_exact = exact, .ignored = std::move(ignore), .noise_run = noise.value_or(Path())};
  for (const std::string& text : tolerances) criteria.tolerances.push_back(parse_tolerance(text));
  if (data) read_data_mapping(*data, criteria.mappings);
  if (cell) read_cell_mapping(*cell, criteria.mappings);
  if (api) read_api_mapping(*api, criteria.mappings);
  if (layer) read_layer_mapping(*layer, criteria.mappings);
  PairOrder order;
  std::mutex mutex;
  std::map<size_t, Json::Array> tables;
  const auto start = [&](const Pairing& pairing) {
    for (const LocationPair& places : pairing.pairs) order.expect(places.target);
  };
  // Only the calling thread may use Python.
  const auto add = [&, caller = std::this_thread::get_id()](const StepPair& pair) {
    if (std::this_thread::get_id() == caller) allow_interrupt();
    Json::Array table;
    for_each_plain_row(pair, [&](const Json& row) { table.push_back(row); });
    const std::scoped_lock lock(mutex);
    tables[order.number_of(pair.step, pair.rank, pair.target.trace().folder)] = std::move(table);
  };
  const Comparison comparison =
      compare_runs(target, golden, criteria, {.on_start = start, .on_pair = add});
  nb::list rows;
  for (auto& [number, table] : tables) {
    allow_interrupt();
    for (const Json& row : std::exchange(table, {})) rows.append(from_json(row));
  }
  return nb::make_tuple(from_json(summary_of(comparison)), rows);
}

}  // namespace

void bind_records(nb::module_& module) {
  module.def("read_rows", read_rows, "dump"_a, "name"_a, "module"_a, "step"_a.none(),
             "rank"_a.none());
  module.def("compare_rows", compare_rows, "target"_a, "golden"_a, "exact"_a, "noise"_a.none(),
             "ignore"_a, "tolerances"_a, "data"_a.none(), "cell"_a.none(), "api"_a.none(),
             "layer"_a.none());
}

}  // namespace tensorprobe::bindings
