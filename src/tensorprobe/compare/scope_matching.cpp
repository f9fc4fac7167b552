#include "tensorprobe/compare/scope_matching.h"

#include <algorithm>
#include <list>

#include "tensorprobe/recording/native_names.h"

namespace tensorprobe {
namespace {

using Calls = std::map<ScopeLabel, CallPieces>;

// Two results that are further apart than this may be of different calls.
constexpr double kMostErrorOfOneCall = 0.05;
constexpr double kClearlyCloser = 10;
constexpr size_t kMostRivals = 64;

Calls calls_of(const Graph& graph, const Renaming& paths, const std::vector<size_t>& taken) {
  Calls calls;
  for (size_t index = 0; index < graph.size(); ++index) {
    const std::optional<ScopeLabel> label = label_of(graph[index], paths);
    if (label && taken[index] == kNone) calls[*label].push_back(index);
  }
  return calls;
}

// Those that an engine's record may have in the other run, the likeliest first.
std::vector<ScopeLabel> other_labels(const Node& node, const ScopeLabel& own,
                                     const Renaming& paths) {
  if (!own.is_saved) return {own, {true, own.name}};
  const std::string& scope = node.record->module;
  const std::string path = paths(scope.empty() ? own.name : scope + "." + own.name);
  return {own, {true, path}, {false, path}, {false, paths(own.name)}};
}

// Its first result, or else its first input.
const TensorInfo* main_tensor(const Node& node, bool of_outputs) {
  const auto found = std::ranges::find_if(node.leaves, [&](const Leaf& leaf) {
    return leaf.tensor != nullptr && leaf.is_output == of_outputs && leaf.tensor->parameter.empty();
  });
  return found == node.leaves.end() ? nullptr : found->tensor;
}

double error_between(const TensorInfo& a, const TensorInfo& b) {
  const Measurement measured = measure(a, b, nullptr);
  return measured.is_known() ? std::min(measured.error(), 1.0) : 1;
}

// The calls of one module in both runs.
class CallMatcher {
 public:
  CallMatcher(std::array<const Graph*, 2> graphs, const ScopeMatch& calls)
      : graphs_(graphs), calls_(calls) {
    for (size_t side = 0; side < 2; ++side) {
      by_outputs_ = by_outputs_ && std::ranges::any_of(calls[side], [&](size_t index) {
                      return main_tensor((*graphs[side])[index], true) != nullptr;
                    });
    }
  }

  void run(std::vector<ScopeMatch>& matches) const {
    std::vector<ScopeMatch> best = one_to_one();
    if (calls_[0].size() != calls_[1].size()) {
      // The sizes may add up by chance.
      std::vector<ScopeMatch> joined = in_pieces();
      if (!joined.empty() && worst_error(joined) <= worst_error(best)) best = std::move(joined);
    }
    matches.insert(matches.end(), best.begin(), best.end());
  }

 private:
  const TensorInfo* tensor(size_t side, size_t index) const {
    return main_tensor((*graphs_[side])[index], by_outputs_);
  }

  double count(size_t side, size_t index) const {
    return tensor(side, index) != nullptr ? count_of(*tensor(side, index)) : 0;
  }

  // Empty unless several calls of one run add up to the size of one of the other's.
  std::vector<ScopeMatch> in_pieces() const {
    std::vector<ScopeMatch> found;
    bool has_pieces = false;
    ScopeMatch open;
    std::array<size_t, 2> next{};
    std::array<double, 2> sums{};
    for (size_t side = 0; next[side] < calls_[side].size(); side = sums[0] <= sums[1] ? 0 : 1) {
      const size_t index = calls_[side][next[side]++];
      open[side].push_back(index);
      sums[side] += count(side, index);
      if (sums[0] != sums[1] || sums[0] == 0) continue;
      has_pieces = has_pieces || open[0].size() + open[1].size() > 2;
      found.push_back(std::exchange(open, {}));
      sums = {};
    }
    if (!has_pieces) found.clear();
    return found;
  }

  double error(size_t side, size_t own, size_t other) const {
    const TensorInfo* a = tensor(side, own);
    const TensorInfo* b = tensor(1 - side, other);
    return a == nullptr || b == nullptr ? 1 : error_between(*a, *b);
  }

  TensorInfo joined(size_t side, const CallPieces& pieces) const {
    const std::vector<Leaf>& leaves = (*graphs_[side])[pieces.back()].leaves;
    const TensorInfo* last = tensor(side, pieces.back());
    if (last == nullptr) return {};
    const auto leaf = std::ranges::find(leaves, last, &Leaf::tensor) - leaves.begin();
    return joined_tensor(*graphs_[side], pieces, static_cast<size_t>(leaf));
  }

  double worst_error(const std::vector<ScopeMatch>& matches) const {
    double worst = 0;
    for (const ScopeMatch& match : matches)
      worst = std::max(worst, error_between(joined(0, match[0]), joined(1, match[1])));
    return worst;
  }

  // In order, unless the values show otherwise: one run may warm up, record only some calls, or
  // make them in several threads.
  std::vector<ScopeMatch> one_to_one() const {
    std::vector<ScopeMatch> matches;
    const size_t side = calls_[0].size() <= calls_[1].size() ? 0 : 1;
    std::list<size_t> left(calls_[1 - side].begin(), calls_[1 - side].end());
    const auto add = [&](size_t own, std::list<size_t>::iterator other) {
      ScopeMatch& match = matches.emplace_back();
      match[side] = {own};
      match[1 - side] = {*other};
      return left.erase(other);
    };
    // Each call that agrees with none, and the first free one after the last that did agree.
    std::vector<std::pair<size_t, size_t>> unsettled;
    size_t onward = 0;
    for (const size_t own : calls_[side]) {
      auto best = left.end();
      double least = kClearlyCloser * kMostErrorOfOneCall;
      size_t tried = 0;
      for (auto other = left.begin(); other != left.end() && tried++ < kMostRivals; ++other) {
        const double rival = error(side, own, *other);
        if (kClearlyCloser * rival < least) std::tie(best, least) = std::pair(other, rival);
        if (least == 0) break;
      }
      if (best == left.end()) {
        unsettled.emplace_back(own, onward);
      } else {
        onward = *best;
        add(own, best);
      }
    }
    for (const auto& [own, after] : unsettled) {
      const auto other = std::ranges::lower_bound(left, after);
      add(own, other == left.end() ? left.begin() : other);
    }
    return matches;
  }

  std::array<const Graph*, 2> graphs_;
  const ScopeMatch& calls_;
  bool by_outputs_ = true;
};

}  // namespace

bool is_native(const Graph& graph) { return graph.trace().framework == kNativeFramework; }

std::optional<ScopeLabel> label_of(const Node& node, const Renaming& paths) {
  const Record& record = *node.record;
  if (record.kind == RecordKind::kSaved) return ScopeLabel{true, std::string(node.subject)};
  if (record.kind == RecordKind::kCall && record.name.starts_with(kSavedPrefix))
    return ScopeLabel{true, record.op};
  if (record.kind != RecordKind::kModule || record.phase != Phase::kForward) return std::nullopt;
  return ScopeLabel{false, paths(record.module)};
}

std::vector<ScopeMatch> match_scopes(const Graph& target, const Graph& golden,
                                     const Alignment& alignment) {
  const std::array graphs{&target, &golden};
  const std::array paths{&alignment.target_paths, &alignment.golden_paths};
  std::vector<ScopeMatch> matches;
  std::array taken{std::vector(target.size(), kNone), std::vector(golden.size(), kNone)};
  for (const auto& [from, to] : alignment.mapped.nodes) {
    matches.push_back({CallPieces{from}, CallPieces{to}});
    taken[0][from] = to;
    taken[1][to] = from;
  }

  const size_t side = engine_side(target);
  const Calls own = calls_of(*graphs[side], *paths[side], taken[side]);
  const Calls others = calls_of(*graphs[1 - side], *paths[1 - side], taken[1 - side]);
  std::map<ScopeLabel, ScopeMatch> shared;
  for (const auto& [label, calls] : own) {
    for (const size_t index : calls) {
      for (const ScopeLabel& wanted : other_labels((*graphs[side])[index], label, *paths[side])) {
        if (!others.contains(wanted) || (wanted != label && own.contains(wanted))) continue;
        shared[wanted][side].push_back(index);
        break;
      }
    }
  }
  for (auto& [label, calls] : shared) {
    std::ranges::sort(calls[side]);
    calls[1 - side] = others.at(label);
    CallMatcher(graphs, calls).run(matches);
  }
  return matches;
}

Alignment align_scopes(const Graph& target, const Graph& golden, Alignment alignment) {
  alignment.golden_of.assign(target.size(), kNone);
  alignment.target_of.assign(golden.size(), kNone);
  alignment.is_certain.assign(target.size(), false);
  for (const ScopeMatch& match : match_scopes(target, golden, alignment)) {
    alignment.golden_of[match[0].back()] = match[1].back();
    alignment.target_of[match[1].back()] = match[0].back();
    alignment.is_certain[match[0].back()] = true;
  }
  return alignment;
}

}  // namespace tensorprobe
