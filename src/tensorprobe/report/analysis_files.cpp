#include "tensorprobe/report/analysis_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"
#include "tensorprobe/report/leaf_cells.h"
#include "tensorprobe/table/json_rows.h"

namespace tensorprobe {
namespace {

constexpr size_t kDeepestModule = 1000;

std::string_view state_of(const Node& node, const Leaf& leaf) {
  if (node.record->kind == RecordKind::kParameterGradients) return "parameters_grad";
  if (leaf.slot.starts_with("parameters.")) return "parameters";
  return leaf.is_output ? "output" : "input";
}

// "op" or "peer", if the leaf is a P2POp.
std::string p2p_field(const Leaf* leaf, std::string_view key) {
  if (leaf == nullptr || leaf->argument == nullptr) return "None";
  const Json& value = (*leaf->argument)[key];
  return value.is_null() ? "None" : value.string() != nullptr ? value.text() : compact_json(value);
}

Json record_entry(const StepPair& pair, size_t index, std::vector<Json::Object> rows) {
  const Node& node = pair.target[index];
  Json::Array items;
  bool is_same = true;
  for (Port port{index, 0}; port.leaf < rows.size(); ++port.leaf) {
    const Leaf& leaf = pair.leaf(port);
    Json::Object& row = rows[port.leaf];
    row.emplace_back("state", state_of(node, leaf));
    row.emplace_back("api_origin_name", node.record->name);
    for (const std::string_view key : {"op", "peer"}) {
      row.emplace_back(fmt::format("NPU P2POp {}", key), p2p_field(&leaf, key));
      row.emplace_back(fmt::format("Bench P2POp {}", key), p2p_field(pair.golden_leaf(port), key));
    }
    items.emplace_back(std::move(row));
    const Outcome outcome = pair.cell(port).outcome;
    if (outcome == Outcome::kCause || (leaf.is_output && outcome == Outcome::kConsequence))
      is_same = false;
  }
  return Json::Object{{"is_same", is_same && pair.golden_node(index) != nullptr},
                      {"op_items", std::move(items)}};
}

const Node* node_named(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find_if(
      graph.nodes(), [&](const Node& node) { return node.record->name == name; });
  return found == graph.nodes().end() ? nullptr : &*found;
}

Json statistics_by_row(const Node& node) {
  std::array<Json::Object, 2> sides;
  for (const Leaf& leaf : node.leaves) {
    const Side side{&node, &leaf};
    JsonRows cells({"NPU max", "NPU min", "NPU mean", "NPU l2norm"});
    side.write_statistics(cells);
    cells.end_row();
    Json::Object row = cells.take().front();
    if (leaf.tensor != nullptr && !leaf.tensor->checksum.empty())
      row.emplace_back("NPU MD5", leaf.tensor->checksum);
    row.emplace_back("NPU P2POp peer", p2p_field(&leaf, "peer"));
    sides[leaf.is_output ? 1 : 0].emplace_back(side.name(), std::move(row));
  }
  return Json::Object{{"input", std::move(sides[0])}, {"output", std::move(sides[1])}};
}

Json as_stored(const Graph& graph, const Record& record, const Location& place) {
  Json stored;
  if (graph.trace().is_ours || graph.trace().is_of_kernels) {
    std::string text = "{\"record\":";
    append_record(text, record);
    return parse_json(text + "}", record.name)["record"];
  }
  const bool is_debug = !path_exists(place.dump_file);
  read_json(is_debug ? graph.trace().folder / kDebugFile : place.dump_file, "data",
            [&](std::string_view name, const Json& value) {
              if (name == record.name) stored = value;
            });
  return stored;
}

Json::Array way_down_to(const Graph& graph, const Node& node) {
  Json::Array names{node.record->name};
  for (const Node* inner = &node;
       inner != nullptr && !inner->record->parent.empty() && names.size() < kDeepestModule;
       inner = node_named(graph, inner->record->parent)) {
    names.insert(names.begin(), inner->record->parent);
  }
  return names;
}

// Adds what it knows of a finding's record to the entry.
using Describe = std::function<void(Json::Object&, const Graph&, const Node&, const Location&)>;

Json::Array entries_of(const std::vector<Finding>& findings, const std::vector<Location>& places,
                       const Describe& describe) {
  Json::Array entries;
  std::optional<Graph> graph;
  const Location* loaded = nullptr;
  for (const Finding& finding : findings) {
    const auto place = std::ranges::find_if(places, [&](const Location& at) {
      return at.step == finding.step && at.rank == finding.rank;
    });
    if (place != places.end() && std::exchange(loaded, &*place) != &*place)
      graph.emplace(read_trace(*place));
    // A call that only the golden run makes is not there.
    const Node* node = place != places.end() ? node_named(*graph, finding.name) : nullptr;
    Json::Object entry{{"op_name", finding.name}};
    Frames frames;
    if (node != nullptr) {
      describe(entry, *graph, *node, *place);
      if (node->record->stack >= 0)
        frames = graph->trace().stacks[static_cast<size_t>(node->record->stack)];
    } else {
      entry.emplace_back("data_info", Json::Object{});
    }
    entry.emplace_back("stack_info", Json::Array(frames.begin(), frames.end()));
    entry.emplace_back("message", finding.message);
    entries.emplace_back(std::move(entry));
  }
  return entries;
}

Path write_by_rank(const Path& stem, const std::vector<Finding>& findings, const Json::Array& all) {
  Json::Object ranks;
  for (size_t at = 0; at < findings.size(); ++at) {
    const std::string key = fmt::format("rank_{}", findings[at].rank);
    auto rank = std::ranges::find(ranks, key, &Json::Object::value_type::first);
    if (rank == ranks.end()) rank = ranks.emplace(rank, key, Json::Array{});
    Json::Array entries = rank->second.items();
    entries.push_back(all.at(at));
    rank->second = std::move(entries);
  }
  Path path = stem.string() + nanoseconds_for_names() + ".json";
  write_file(path, indented_json(ranks));
  return path;
}

}  // namespace

void write_records_json(const Path& path, const StepPair& pair, TableForm form) {
  AtomicFile file(path);
  JsonRows rows(form.columns());
  file.write("{");
  for (size_t index = 0; index < pair.target.size(); ++index) {
    write_rows(pair, form, index, rows);
    std::string text = index == 0 ? "\n" : ",\n";
    append_json_string(text, pair.target[index].record->name);
    append_json(text += ": ", record_entry(pair, index, rows.take()));
    file.write(text);
  }
  file.write("\n}\n");
  file.commit();
}

Path write_first_difference(const Path& folder, const std::vector<Finding>& findings,
                            const std::vector<Location>& places) {
  const auto describe = [](Json::Object& entry, const Graph& /*graph*/, const Node& node,
                           const Location& /*place*/) {
    entry.emplace_back("data_info", statistics_by_row(node));
  };
  return write_by_rank(folder / "diff_analyze_", findings, entries_of(findings, places, describe));
}

Json::Array anomaly_entries(const std::vector<Finding>& findings,
                            const std::vector<Location>& places) {
  return entries_of(
      findings, places,
      [](Json::Object& entry, const Graph& graph, const Node& node, const Location& place) {
        entry.emplace_back("data_info", as_stored(graph, *node.record, place));
        entry.emplace_back("construct_info", way_down_to(graph, node));
      });
}

Path write_anomalies(const Path& folder, const std::vector<Finding>& findings,
                     const Json::Array& entries) {
  return write_by_rank(folder / "anomaly_analyze_", findings, entries);
}

}  // namespace tensorprobe
