#include "tensorprobe/inspect/recording_query.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/inspect/name_filter.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

std::string describe_tensor(const TensorInfo& tensor) {
  std::string text = fmt::format("{} {}", tensor.dtype.substr(tensor.dtype.rfind('.') + 1),
                                 shape_text(tensor.shape));
  const auto add = [&](std::string_view name, const std::optional<Number>& value) {
    if (value) text += fmt::format("  {} {:.6g}", name, to_double(*value));
  };
  add("max", tensor.max);
  add("min", tensor.min);
  add("mean", tensor.mean);
  add("norm", tensor.norm);
  if (tensor.nan_count + tensor.inf_count > 0)
    text += fmt::format("  {} NaN, {} Inf", tensor.nan_count, tensor.inf_count);
  if (!tensor.checksum.empty()) text += "  md5 " + tensor.checksum;
  return tensor.data_name.empty() ? text : text + "  file " + tensor.data_name;
}

}  // namespace

bool RecordQuery::selects(const Record& record) const {
  return passes_filter(record.name, name) &&
         (is_inside(record.module, module) ||
          fnmatch(module.c_str(), record.module.c_str(), 0) == 0);
}

std::vector<std::string> for_each_graph(const Path& dump, const RecordQuery& query,
                                        const GraphVisitor& visit) {
  std::vector<Location> places = find_layout(dump).locations;
  std::erase_if(places, [&](const Location& place) {
    return query.step.value_or(place.step) != place.step ||
           query.rank.value_or(place.rank) != place.rank;
  });
  if (places.empty()) fail("{}: it has no such step and rank", dump.string());
  std::vector<std::string> problems;
  for (const Location& place : places) {
    std::optional<Graph> graph;
    try {
      graph.emplace(read_trace(place));
    } catch (const Error& error) {
      problems.emplace_back(error.what());
      continue;
    }
    std::ranges::copy(graph->trace().problems, std::back_inserter(problems));
    if (graph->size() == 0) problems.push_back(place.dump_file.string() + ": it has no records");
    visit(place, *graph);
  }
  return problems;
}

Json::Object leaf_row(const Location& place, const Graph& graph, const Node& node,
                      const Leaf& leaf) {
  static const TensorInfo none;
  const TensorInfo& tensor = leaf.tensor != nullptr ? *leaf.tensor : none;
  const bool has_counts = !tensor.sketch.empty();
  const bool has_file = !tensor.data_name.empty();
  return {
      {"step", place.step},
      {"rank", place.rank},
      {"name", node.record->name},
      {"slot", leaf.slot},
      {"is_output", leaf.is_output},
      {"phase", phase_name(node.record->phase)},
      {"operator", node.record->op},
      {"module", node.record->module},
      {"source", or_null(short_location(*node.source))},
      {"dtype", or_null(tensor.dtype)},
      {"shape", leaf.tensor != nullptr ? Json(Json::Array(tensor.shape.begin(), tensor.shape.end()))
                                       : Json()},
      {"max", or_null(tensor.max)},
      {"min", or_null(tensor.min)},
      {"mean", or_null(tensor.mean)},
      {"norm", or_null(tensor.norm)},
      {"nan_count", has_counts ? Json(tensor.nan_count) : Json()},
      {"inf_count", has_counts ? Json(tensor.inf_count) : Json()},
      {"requires_grad", or_null(tensor.requires_grad)},
      {"checksum", or_null(tensor.checksum)},
      {"file", has_file ? Json(graph.trace().tensor_path(tensor).string()) : Json()},
      {"value", leaf.argument != nullptr ? (*leaf.argument)["value"] : Json()}};
}

std::string describe_record(const Node& node) {
  const Record& record = *node.record;
  std::string title = record.name;
  if (!record.module.empty() && record.kind == RecordKind::kCall) title += "  in " + record.module;
  if (!node.source->file.empty()) title += "  at " + short_location(*node.source);
  std::string out = harmless(title) + "\n";
  size_t width = 0;
  for (const Leaf& leaf : node.leaves)
    width = std::max(width, std::min<size_t>(leaf.slot.size(), 40));
  for (const Leaf& leaf : node.leaves) {
    const std::string value =
        leaf.tensor != nullptr ? describe_tensor(*leaf.tensor) : argument_text(*leaf.argument);
    out += harmless(fmt::format("  {:<{}}  {}", leaf.slot, width, value)) + "\n";
  }
  return out;
}

}  // namespace tensorprobe
