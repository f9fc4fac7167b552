#include "tensorprobe/recording/graph_dump/node_matching.h"

#include <algorithm>
#include <map>

#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/graph_dump/scopes.h"

namespace tensorprobe::graph_dump {
namespace {

using NodesByStem = std::unordered_map<std::string, std::vector<size_t>>;

NodesByStem nodes_by_stem(const IrFile& ir) {
  NodesByStem nodes;
  for (size_t index = 0; index < ir.nodes.size(); ++index)
    nodes[flat_name(split_number(ir.nodes[index].name).stem)].push_back(index);
  return nodes;
}

class Matcher {
 public:
  explicit Matcher(const IrFile& ir) : ir_(ir), nodes_(nodes_by_stem(ir)) {}

  // `kernels` are those of one stem, by number.
  void match(const std::string& stem, const std::map<int64_t, std::string>& kernels) {
    const std::vector<size_t>& nodes = nodes_[stem];
    if (nodes.empty()) return;
    const int64_t lowest = kernels.begin()->first;
    const int64_t highest = kernels.rbegin()->first;
    const bool is_whole = kernels.size() == nodes.size() && highest - lowest < std::ssize(nodes);
    const int64_t first = is_whole ? lowest : count_before(stem);
    const bool is_renumbered = lowest >= first && highest - first < std::ssize(nodes);
    for (const auto& [number, kernel] : kernels) {
      if (is_renumbered) {
        found[kernel] = nodes[static_cast<size_t>(number - first)];
        continue;
      }
      for (const size_t node : nodes) {
        if (split_number(ir_.nodes[node].name).number == number) found[kernel] = node;
      }
    }
  }

  std::unordered_map<std::string, size_t> found;

 private:
  int64_t count_before(const std::string& stem) {
    if (!std::exchange(has_counted_, true)) {
      for (const Path& path : earlier_graphs(ir_.path)) {
        for (const auto& [name, nodes] : nodes_by_stem(read_ir(path)))
          counts_[name] += std::ssize(nodes);
      }
    }
    return counts_[stem];
  }

  const IrFile& ir_;
  NodesByStem nodes_;
  std::unordered_map<std::string, int64_t> counts_;
  bool has_counted_ = false;
};

}  // namespace

std::unordered_map<std::string, size_t> match_nodes(const IrFile& ir,
                                                    const std::set<std::string>& kernels) {
  std::map<std::string, std::map<int64_t, std::string>> by_stem;
  for (const std::string& kernel : kernels) {
    const auto [stem, number] = split_number(kernel);
    by_stem[std::string(stem)][number.value_or(0)] = kernel;
  }
  Matcher matcher(ir);
  for (const auto& [stem, own] : by_stem) matcher.match(stem, own);
  return std::move(matcher.found);
}

}  // namespace tensorprobe::graph_dump
