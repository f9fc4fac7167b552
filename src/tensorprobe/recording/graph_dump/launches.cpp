#include "tensorprobe/recording/graph_dump/launches.h"

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/graph_dump/kernel_places.h"
#include "tensorprobe/recording/graph_dump/node_matching.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe::graph_dump {
namespace {

constexpr int64_t kMostSlots = 1 << 16;

// The runtime may pass the memory on, and launch nothing.
bool only_reshapes(std::string_view op) {
  return is_one_of(op, "Reshape ExpandDims Squeeze Flatten FlattenGrad Reformat");
}

// A kernel in a loop is launched again when one of its slots comes again.
std::vector<Launch> group(const Path& folder, Launches& all) {
  std::vector<Launch> launches;
  std::unordered_map<std::string, size_t> latest;
  for (DumpedTensor& tensor : read_tensors(folder, all.problems)) {
    const int64_t slot = tensor.slot.value_or(0);
    if (slot >= kMostSlots) fail("{}: {} has a slot {}", folder.string(), tensor.kernel, slot);
    const auto side = tensor.is_output ? &Launch::outputs : &Launch::inputs;
    const auto [entry, is_new] = latest.try_emplace(flat_name(tensor.kernel), launches.size());
    if (is_new || (launches[entry->second].*side).contains(slot)) {
      entry->second = launches.size();
      const bool is_flat = tensor.kernel.find('/') == std::string::npos;
      launches.push_back(
          {tensor.op, is_flat ? restored_name(tensor.kernel) : tensor.kernel, tensor.time});
    }
    if (!tensor.info.data_name.empty()) all.files[tensor.info.data_name] = tensor.file;
    (launches[entry->second].*side)[slot] = std::move(tensor.info);
  }
  return launches;
}

void find_nodes(const Path& ir, std::vector<Launch>& launches, Launches& all) {
  std::set<std::string> kernels;
  for (const Launch& launch : launches) kernels.insert(flat_name(launch.name));
  const KernelGraph& graph = all.graphs.emplace_back(resolve_kernels(read_ir(ir)));
  if (graph.ir.nodes.back().op != "Return") fail("{}: the file is cut short", ir.string());
  const std::unordered_map<std::string, size_t> nodes = match_nodes(graph.ir, kernels);
  for (Launch& launch : launches) {
    const auto found = nodes.find(flat_name(launch.name));
    if (found == nodes.end()) continue;
    launch.graph = &graph;
    launch.node = found->second;
    const std::optional<int64_t> number = split_number(launch.name).number;
    launch.name = split_number(graph.ir.nodes[launch.node].name).stem;
    if (number) launch.name += fmt::format("-op{}", *number);
  }
}

// Only the dumper of the CPU and the GPU says what it was asked for.
void check_whole(const GraphFiles& files, const Path& folder, const std::vector<Launch>& launches) {
  if (!path_exists(files.settings) || !path_exists(files.execution_order)) return;
  const Json settings = read_json(files.settings);
  const Json& common = settings["common_dump_settings"];
  if (common["dump_mode"] != Json(0) || common["input_output"] == Json(1)) return;
  std::unordered_map<std::string, std::set<std::string>> dumped;
  for (const Launch& launch : launches)
    dumped[flat_name(split_number(launch.name).stem)].insert(launch.name);
  std::unordered_map<std::string, size_t> listed;
  std::vector<std::string> missing;
  size_t count = 0;
  bool lacks_last = false;
  read_csv(files.execution_order, [&](const std::vector<std::string>& cells) {
    const auto [name, number] = split_number(cells[0]);
    const std::string stem = flat_name(name);
    if (!number || only_reshapes(name.substr(name.rfind('/') + 1))) return;
    ++count;
    lacks_last = ++listed[stem] > dumped[stem].size();
    if (lacks_last) missing.emplace_back(name);
  });
  // A kernel of empty tensors leaves no file either.
  if (!lacks_last && 20 * missing.size() <= count) return;
  fail("{}: it lacks {} of the graph, such as {}; did the step finish?", folder.string(),
       counted(missing.size(), "kernel"), missing.front());
}

// Within one run of a graph, the order of its IR.
void sort_runs(std::vector<Launch>& launches) {
  std::set<size_t> seen;
  auto start = launches.begin();
  for (auto end = start; start != launches.end(); ++end) {
    const bool goes_on = end != launches.end() && end->graph == start->graph &&
                         (end->graph == nullptr || seen.insert(end->node).second);
    if (goes_on) continue;
    std::stable_sort(start, end, [](const Launch& a, const Launch& b) { return a.node < b.node; });
    if (end == launches.end()) return;
    start = end;
    seen = {end->node};
  }
}

using Latest = std::map<std::pair<const KernelGraph*, size_t>, const Launch*>;

// Null if it was not dumped there either.
const TensorInfo* as_made(const KernelGraph& graph, Origin origin, const Latest& latest) {
  while (origin.operand.kind == IrOperand::Kind::kNode) {
    const size_t node = origin.operand.node;
    if (const auto maker = latest.find({&graph, node}); maker != latest.end()) {
      const auto output = maker->second->outputs.find(origin.output.value_or(0));
      if (output != maker->second->outputs.end()) return &output->second;
    }
    if (!only_reshapes(graph.ir.nodes[node].op) || graph.nodes[node].inputs.empty()) break;
    origin = graph.nodes[node].inputs.front();
  }
  return nullptr;
}

// The dumper leaves out an input that comes through a reshaping which was not launched.
void restore_inputs(std::vector<Launch>& launches) {
  using enum IrOperand::Kind;
  Latest latest;
  for (Launch& launch : launches) {
    if (launch.graph == nullptr) continue;
    const KernelNode& node = launch.graph->nodes[launch.node];
    for (int64_t slot = 0; slot < std::ssize(node.inputs); ++slot) {
      const Origin& origin = node.inputs[static_cast<size_t>(slot)];
      const IrOperand::Kind kind = origin.operand.kind;
      if (launch.inputs.contains(slot) || kind == kLiteral || kind == kConstant) continue;
      if (const TensorInfo* made = as_made(*launch.graph, origin, latest)) {
        launch.inputs[slot] = *made;
      } else if (!node.has_effect || kind != kParameter) {
        const TensorInfo& like =
            (launch.outputs.empty() ? launch.inputs : launch.outputs).begin()->second;
        launch.inputs[slot] = {.dtype = like.dtype, .shape = like.shape, .unread = "not dumped"};
      }
    }
    latest[{launch.graph, launch.node}] = &launch;
  }
}

}  // namespace

Launches read_launches(const std::vector<Path>& folders) {
  Launches all;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      all.problems.emplace_back(error.what());
    }
  };
  for (const Path& folder : folders) {
    const GraphFiles files = graph_files(folder);
    std::vector<Launch> launches = group(folder, all);
    if (path_exists(files.ir)) attempt([&] { find_nodes(files.ir, launches, all); });
    attempt([&] { check_whole(files, folder, launches); });
    std::move(launches.begin(), launches.end(), std::back_inserter(all.list));
  }
  std::stable_sort(all.list.begin(), all.list.end(),
                   [](const Launch& a, const Launch& b) { return a.time < b.time; });
  sort_runs(all.list);
  restore_inputs(all.list);
  std::vector<KernelGraph*> graphs;
  graphs.reserve(all.graphs.size());
  for (KernelGraph& graph : all.graphs) graphs.push_back(&graph);
  std::sort(graphs.begin(), graphs.end(),
            [](const auto* a, const auto* b) { return a->ir.graph < b->ir.graph; });
  place_kernels(graphs);
  return all;
}

}  // namespace tensorprobe::graph_dump
