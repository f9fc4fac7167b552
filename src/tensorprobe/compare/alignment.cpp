#include "tensorprobe/compare/alignment.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/mapped_paths.h"
#include "tensorprobe/compare/port_alignment.h"
#include "tensorprobe/compare/scope_matching.h"
#include "tensorprobe/compare/sequence_diff.h"
#include "tensorprobe/compare/synonyms.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

using Indices = std::span<const size_t>;

constexpr size_t kFewRecords = 1024;

// What must agree. Each round fills the gaps that the one before has left.
struct Round {
  bool op;
  bool shapes;
  bool code;
};
constexpr std::array<Round, 3> kRounds{
    {{true, true, true}, {true, true, false}, {true, false, true}}};
constexpr std::array<Round, 3> kMergedRounds{
    {{true, false, true}, {true, true, false}, {true, false, false}}};
// What is left is one call in place of one other.
constexpr Round kSubstitution{false, true, false};

uint64_t key_of(const Node& node, Round round) {
  const RecordKind kind = node.record->kind;
  auto key = static_cast<uint64_t>(kind);
  const auto mix = [&](uint64_t value) { key = mixed(key, value); };
  const std::hash<std::string_view> hash;
  // A module is the one at its path, whatever its class.
  if (kind != RecordKind::kCall) return key;
  if (round.op) mix(hash(node.subject));
  if (round.code) mix(hash(node.source->code));
  for (const Leaf& leaf : node.leaves) {
    // Gradient outputs are left out, since msprobe lists them differently.
    if (!round.shapes || leaf.tensor == nullptr || (leaf.is_output && node.record->is_gradient)) {
      continue;
    }
    mix(leaf.tensor->shape.size());
    for (const int64_t extent : leaf.tensor->shape) mix(static_cast<uint64_t>(extent));
  }
  return key;
}

std::vector<Shape> shapes_of(const Node& node) {
  std::vector<Shape> shapes;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.tensor != nullptr && leaf.is_output != node.record->is_gradient)
      shapes.push_back(leaf.tensor->shape);
  }
  return shapes;
}

class Aligner {
 public:
  Aligner(const Graph& target, const Graph& golden, bool are_merged)
      : target_(target),
        golden_(golden),
        is_port_(target.is_mindspore() || golden.is_mindspore()),
        are_merged_(are_merged),
        rounds_(are_merged ? kMergedRounds : kRounds),
        result_{std::vector(target.size(), kNone), std::vector(golden.size(), kNone),
                std::vector(target.size(), false)} {
    parallel_for(2, target.size() > kFewRecords ? available_cores() : 1, [&](size_t side) {
      for (const Node& node : (side == 0 ? target : golden).nodes())
        keys_[side].push_back(key_of(node, rounds_[0]));
    });
  }

  void align_group(Indices targets, Indices goldens) {
    // Each is of one backward pass, and one run may take several for what the other does in one.
    if (!targets.empty() && target_[targets[0]].record->kind == RecordKind::kParameterGradients &&
        targets.size() != goldens.size()) {
      return;
    }
    if ((is_port_ || are_merged_) && !targets.empty() && target_[targets[0]].record->is_gradient &&
        align_by_forward(target_, golden_, targets, goldens, result_)) {
      return;
    }
    const auto is_alike = [&](size_t t, size_t g) { return keys_[0][t] == keys_[1][g]; };
    if (std::ranges::equal(targets, goldens, is_alike)) {
      for (size_t at = 0; at < targets.size(); ++at) force(targets[at], goldens[at]);
      return;
    }
    if (is_port_ && !are_merged_ && !targets.empty() && !target_[targets[0]].record->is_gradient)
      return align_port(target_, golden_, targets, goldens, result_);
    match(targets, goldens);
    const auto is_matched = [&](size_t index) {
      const size_t other = result_.golden_of[index];
      return other != kNone && (target_[index].record->kind != RecordKind::kCall ||
                                target_[index].subject == golden_[other].subject);
    };
    const bool is_whole =
        targets.size() == goldens.size() && std::ranges::all_of(targets, is_matched);
    const auto calls_of_module = [](const Graph& graph, Indices indices) {
      return std::ranges::count_if(
          indices, [&](size_t index) { return graph[index].record->kind == RecordKind::kModule; });
    };
    // One run may call a module piece by piece. A wrapper only adds a record around the same call.
    const bool is_in_pieces =
        calls_of_module(target_, targets) != calls_of_module(golden_, goldens);
    for (const size_t index : targets) {
      if (!is_matched(index)) continue;
      if (is_in_pieces && shapes_of(target_[index]) != shapes_of(golden_[result_.golden_of[index]]))
        continue;
      const std::string& code = target_[index].source->code;
      result_.is_certain[index] =
          is_whole || target_[index].record->kind != RecordKind::kCall ||
          (!code.empty() && code == golden_[result_.golden_of[index]].source->code);
    }
  }

  void force(size_t target, size_t golden) {
    pair_up(target, golden);
    result_.is_certain[target] = true;
  }

  bool is_taken(size_t golden) const { return result_.target_of[golden] != kNone; }

  Alignment take() { return std::move(result_); }

 private:
  void pair_up(size_t target, size_t golden) {
    result_.golden_of[target] = golden;
    result_.target_of[golden] = target;
  }

  void match(Indices targets, Indices goldens) {
    const auto key = [&](size_t side, size_t index, size_t round) {
      return key_of((side == 0 ? target_ : golden_)[index], rounds_[round]);
    };
    const auto substitute = [&](Indices ts, Indices gs) {
      if (ts.size() == 1 && gs.size() == 1 &&
          key_of(target_[ts[0]], kSubstitution) == key_of(golden_[gs[0]], kSubstitution)) {
        pair_up(ts[0], gs[0]);
      }
    };
    match_in_rounds(targets, goldens,
                    {kRounds.size(), key, [&](size_t t, size_t g) { pair_up(t, g); }, substitute});
  }

  const Graph& target_;
  const Graph& golden_;
  bool is_port_;  // MindSpore has several ways to write each thing, and PyTorch yet another.
  bool are_merged_;
  const std::array<Round, 3>& rounds_;
  Alignment result_;
  std::array<std::vector<uint64_t>, 2> keys_;  // Of the first round, for each run.
};

// At level L1, or without construct.json, msprobe does not say which module a call is in.
bool places_calls(const Graph& graph) {
  const auto is_call = [](const Node& node) { return node.record->kind == RecordKind::kCall; };
  return graph.trace().is_ours ||
         std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return !node.record->parent.empty(); }) ||
         std::ranges::none_of(graph.nodes(), is_call);
}

bool marks_optimizer(const Graph& graph) {
  return graph.trace().is_ours || std::ranges::any_of(graph.nodes(), [](const Node& node) {
           return node.record->phase == Phase::kOptimizer;
         });
}

// Records that can be each other's counterparts.
class Groups {
 public:
  // Side 0 is the target, and 1 the golden run.
  Groups(const Graph& target, const Graph& golden, std::array<Renaming, 2> paths)
      : places_calls_(places_calls(target) && places_calls(golden)),
        marks_optimizer_(marks_optimizer(target) && marks_optimizer(golden)),
        paths_(std::move(paths)) {
    if (target.is_mindspore() || golden.is_mindspore()) find_shared_modules(target, golden);
  }

  void add(size_t side, const Node& node, size_t index) {
    const Record& record = *node.record;
    const bool is_call = record.kind == RecordKind::kCall;
    const bool is_placed = !is_call || places_calls_;
    const bool is_in_sequence = is_call || (record.kind == RecordKind::kModule && places_calls_);
    // Saved values have only their names to go by.
    const bool is_by_subject =
        record.kind == RecordKind::kUpdate || record.kind == RecordKind::kSaved;
    const std::string_view path = !is_placed      ? std::string_view()
                                  : is_by_subject ? node.subject
                                                  : record.module;
    Place* place = is_placed && !is_by_subject ? of_modules_[side][node.module] : nullptr;
    if (place == nullptr) place = &places_[paths_[side](path)];
    if (is_placed && !is_by_subject) of_modules_[side][node.module] = place;
    if (is_call && is_placed && !hosts_[side].empty()) place = &places_[hosts_[side][node.module]];
    // Without its side files, msprobe's dump does not tell an optimizer's calls from others.
    const bool is_unmarked = is_call && !marks_optimizer_ && record.phase == Phase::kOptimizer;
    const Sort sort{is_unmarked ? Phase::kForward : record.phase, record.is_gradient,
                    record.is_recompute, is_in_sequence ? RecordKind::kCall : record.kind};
    auto group = std::ranges::find(*place, sort, &Place::value_type::first);
    if (group == place->end()) group = place->emplace(group, sort, Members{});
    group->second[side].push_back(index);
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    // Gradients may pair as their forward records have.
    for (const bool are_gradients : {false, true}) {
      for (const auto& [path, place] : places_) {
        for (const auto& [sort, members] : place) {
          if (std::get<1>(sort) == are_gradients) visit(members[0], members[1]);
        }
      }
    }
  }

 private:
  using Members = std::array<std::vector<size_t>, 2>;
  using Sort = std::tuple<Phase, bool, bool, RecordKind>;
  using Place = std::vector<std::pair<Sort, Members>>;

  // A port may have a Cell where its original has a function, as with nn.GELU and F.gelu. So the
  // calls of a module that one run lacks count as those of the nearest one around it in both.
  void find_shared_modules(const Graph& target, const Graph& golden) {
    std::array<std::unordered_set<std::string>, 2> known;
    for (size_t side = 0; side < 2; ++side) {
      for (const std::string_view module : (side == 0 ? target : golden).modules()) {
        for (std::string path = hosts_[side].emplace_back(paths_[side](module));
             !path.empty() && known[side].insert(path).second;) {
          path = without_last_part(path);
        }
      }
    }
    for (size_t side = 0; side < 2; ++side) {
      for (std::string& host : hosts_[side]) {
        while (!host.empty() && !known[1 - side].contains(host)) host = without_last_part(host);
      }
    }
  }

  bool places_calls_;
  bool marks_optimizer_;
  std::array<Renaming, 2> paths_;
  std::array<std::vector<std::string>, 2> hosts_;  // For each module, in a port.
  std::unordered_map<std::string, Place> places_;
  std::array<std::unordered_map<size_t, Place*>, 2> of_modules_;
};

// Between a layer's collectives, even the same line may work on masked or shifted values.
void doubt_calls_beside_collectives(const Graph& target, const Graph& golden,
                                    Alignment& alignment) {
  std::array<std::unordered_set<size_t>, 2> modules;
  for (size_t side = 0; side < 2; ++side) {
    for (const Node& node : (side == 0 ? target : golden).nodes()) {
      if (node.family == Family::kCollective) modules[side].insert(node.module);
    }
  }
  for (size_t index = 0; index < target.size(); ++index) {
    const size_t other = alignment.golden_of[index];
    if (other != kNone && target[index].record->kind == RecordKind::kCall &&
        !target[index].is_outside_modules() &&
        (modules[0].contains(target[index].module) || modules[1].contains(golden[other].module))) {
      alignment.is_certain[index] = false;
    }
  }
}

}  // namespace

size_t Alignment::first_part(size_t side, size_t node) const {
  const auto found = product_of[side].find(node);
  return found == product_of[side].end() ? node : found->second;
}

size_t Alignment::last_part(size_t side, size_t node) const {
  const auto found = bias_of[side].find(node);
  return found == bias_of[side].end() ? node : found->second;
}

Alignment align(const Graph& target, const Graph& golden, const Mappings& mappings,
                bool are_merged) {
  auto [target_paths, golden_paths] =
      find_renamings(target, golden, mapped_paths(target, mappings));
  if (target.is_mindspore() || golden.is_mindspore())
    target_paths.synonyms = find_synonyms(target, golden, {target_paths, golden_paths});
  MappedRows mapped = mapped_rows(target, golden, mappings.rows);
  if (is_native(target) || is_native(golden)) {
    return align_scopes(target, golden,
                        {.target_paths = std::move(target_paths),
                         .golden_paths = std::move(golden_paths),
                         .mapped = std::move(mapped)});
  }
  Aligner aligner(target, golden, are_merged);
  for (const auto& [from, to] : mapped.nodes) aligner.force(from, to);
  Groups groups(target, golden, {target_paths, golden_paths});
  // Each layout communicates in its own way.
  const auto is_apart = [&](const Node& node) {
    return are_merged && node.family == Family::kCollective;
  };
  for (size_t index = 0; index < target.size(); ++index) {
    if (!mapped.nodes.contains(index) && !is_apart(target[index]))
      groups.add(0, target[index], index);
  }
  for (size_t index = 0; index < golden.size(); ++index) {
    if (!aligner.is_taken(index) && !is_apart(golden[index])) groups.add(1, golden[index], index);
  }
  groups.for_each([&](Indices targets, Indices goldens) { aligner.align_group(targets, goldens); });
  Alignment alignment = aligner.take();
  if (are_merged) doubt_calls_beside_collectives(target, golden, alignment);
  alignment.target_paths = std::move(target_paths);
  alignment.golden_paths = std::move(golden_paths);
  alignment.mapped = std::move(mapped);
  return alignment;
}

}  // namespace tensorprobe
