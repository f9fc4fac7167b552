#include "tensorprobe/compare/merge/weave.h"

#include <algorithm>
#include <list>
#include <tuple>
#include <unordered_map>

#include "tensorprobe/base/hash.h"

namespace tensorprobe::merge {
namespace {

using Sequence = std::vector<Member>;

uint64_t key_of(const Node& node) {
  const Record& record = *node.record;
  const std::hash<std::string_view> hash;
  uint64_t key = mixed(hash(record.module), hash(node.subject));
  for (const uint64_t part :
       {static_cast<uint64_t>(record.kind), static_cast<uint64_t>(record.phase),
        static_cast<uint64_t>(record.is_gradient), static_cast<uint64_t>(record.is_recompute)}) {
    key = mixed(key, part);
  }
  return record.kind == RecordKind::kCall ? mixed(key, hash(node.source->code)) : key;
}

bool has_like_tensors(const Node& a, const Node& b) {
  const auto slots = [](const Node& node) {
    std::vector<std::string_view> found;
    for (const Leaf& leaf : node.leaves) {
      if (leaf.tensor != nullptr) found.emplace_back(leaf.slot);
    }
    return found;
  };
  return slots(a) == slots(b);
}

// The members of both in the order of the sequences, if each sequence has one of them. Else none.
Sequence complete(const Strand& a, const Strand& b, const std::vector<Sequence>& sequences) {
  Sequence members;
  if (a.members.size() + b.members.size() != sequences.size()) return members;
  std::array next{a.members.begin(), b.members.begin()};
  for (const Sequence& sequence : sequences) {
    const auto has = [&](const Member& member) {
      return !sequence.empty() && sequence[0].step == member.step &&
             std::ranges::binary_search(sequence, member.node, {}, &Member::node);
    };
    const bool is_of_a = next[0] != a.members.end() && has(*next[0]);
    if (is_of_a == (next[1] != b.members.end() && has(*next[1]))) return {};
    members.push_back(*next[is_of_a ? 0 : 1]++);
  }
  return members;
}

// Where some ranks make one call and the rest another in its place, the two give one tensor.
void join_substitutes(std::list<Strand>& strands, const std::vector<Sequence>& sequences) {
  const auto is_whole = [&](const Strand& one) { return one.members.size() == sequences.size(); };
  for (auto at = strands.begin(); at != strands.end();) {
    std::map<std::tuple<std::string_view, RecordKind, bool>, std::vector<Strand*>> places;
    for (at = std::find_if_not(at, strands.end(), is_whole); at != strands.end() && !is_whole(*at);
         ++at) {
      const Record& record = *at->members[0]->record;
      if (record.kind == RecordKind::kCall || record.kind == RecordKind::kModule)
        places[{record.module, record.kind, record.is_gradient}].push_back(&*at);
    }
    for (const auto& [place, rivals] : places) {
      if (rivals.size() != 2 || !has_like_tensors(*rivals[0]->members[0], *rivals[1]->members[0]))
        continue;
      Sequence members = complete(*rivals[0], *rivals[1], sequences);
      if (members.empty()) continue;
      rivals[0]->members.clear();
      rivals[1]->members = std::move(members);
    }
  }
  strands.remove_if([](const Strand& strand) { return strand.members.empty(); });
}

// The n-th call of a kind is the same one in all sequences.
std::vector<Strand> zip(const std::vector<Sequence>& sequences, const Segment& segment,
                        size_t peers) {
  std::list<Strand> strands;
  std::unordered_map<uint64_t, std::list<Strand>::iterator> by_key;
  for (const Sequence& sequence : sequences) {
    std::unordered_map<uint64_t, uint64_t> counts;
    auto place = strands.begin();
    for (const Member& member : sequence) {
      const uint64_t kind = key_of(*member);
      const auto [entry, is_new] = by_key.try_emplace(mixed(kind, counts[kind]++));
      if (is_new) entry->second = strands.insert(place, {&segment, {}, peers});
      entry->second->members.push_back(member);
      place = std::next(entry->second);
    }
  }
  join_substitutes(strands, sequences);
  for (Strand& strand : strands) {
    if (strand.members.size() == sequences.size()) continue;
    strand.peers = strand.members.size();
    // An optimizer may deal its parameters out to the ranks.
    strand.is_partial = strand.members[0]->record->kind != RecordKind::kUpdate;
  }
  return {std::make_move_iterator(strands.begin()), std::make_move_iterator(strands.end())};
}

// The modules that have a part of their weights in each of several segments.
std::set<std::string> spanning_modules(const std::vector<Segment>& segments) {
  std::map<std::string, std::set<const Segment*>> holders;
  for (const Segment& segment : segments) {
    holders[""].insert(&segment);
    for (const std::string& module : segment.weighted) {
      const std::string path = segment.renamed(module);
      for (size_t dot = path.find('.'); dot != kNone; dot = path.find('.', dot + 1))
        holders[path.substr(0, dot)].insert(&segment);
    }
  }
  std::set<std::string> spanning;
  for (const auto& [path, of] : holders) {
    if (of.size() > 1) spanning.insert(path);
  }
  return spanning;
}

// A stage may keep an identity in the place of a module that another stage has.
bool is_placeholder(const Graph& graph, size_t index, const Segment& segment,
                    const std::set<std::string>& weighted) {
  const Node& node = graph[graph[index].forward == kNone ? index : graph[index].forward];
  if (!is_identity(node) || std::ranges::count(segment.weighted, node.record->module) > 0)
    return false;
  const std::string path = segment.renamed(node.record->module);
  const auto inner = weighted.lower_bound(path + ".");
  return weighted.contains(path) || (inner != weighted.end() && is_inside(*inner, path));
}

class Weaver {
 public:
  Weaver(const Grid& grid, const std::vector<Segment>& segments)
      : grid_(grid), segments_(segments), spanning_(spanning_modules(segments)) {
    for (const Segment& segment : segments) {
      for (const std::string& module : segment.weighted) weighted_.insert(segment.renamed(module));
    }
    for (size_t at = 0; at < grid.ranks.size(); ++at) sort(*grid.ranks[at], at);
  }

  void add_group(const std::vector<Pass>& passes, size_t group) {
    open_.clear();
    for (size_t at = 0; at < segments_.size(); ++at) add(passes, at, Stream::kForward, group);
    for (size_t at = segments_.size(); at-- > 0;) add(passes, at, Stream::kBackward, group);
  }

  void add_updates() {
    std::vector<Pass> replicas;
    replicas.reserve(grid_.replicas);
    for (size_t replica = 0; replica < grid_.replicas; ++replica) replicas.push_back({replica, 0});
    for (size_t at = 0; at < segments_.size(); ++at) add(replicas, at, Stream::kUpdates, kNone);
  }

  std::vector<WovenCall> take() {
    std::erase_if(calls_, [](const WovenCall& call) { return call.strands.empty(); });
    return std::move(calls_);
  }

 private:
  void sort(const RankStep& step, size_t position) {
    const size_t stage = position / (grid_.replicas * grid_.peers);
    for (size_t node = 0; node < step.graph().size(); ++node) {
      const RankStep::Role& role = step.role(node);
      if (role.stream > Stream::kUpdates) continue;
      const std::string_view path =
          role.visit == kNone ? step.graph()[node].record->module : step.visits()[role.visit].path;
      size_t segment = kNone;
      for (size_t at = 0; at < segments_.size(); ++at) {
        // What is in no chunk, such as a loss, comes after the last.
        if (segments_[at].stage == stage) segment = at;
        if (segment == at && is_inside(path, segments_[at].chunk)) break;
      }
      if (segments_.size() > 1 && is_placeholder(step.graph(), node, segments_[segment], weighted_))
        continue;
      sequences_[{&step, segment, role.stream, step.pass_of(node)}].push_back({&step, node});
    }
  }

  void add(const std::vector<Pass>& passes, size_t segment, Stream stream, size_t group) {
    std::vector<Sequence> sequences;
    for (const Pass pass : passes) {
      for (size_t peer = 0; peer < grid_.peers; ++peer) {
        const RankStep& step = grid_.at(segments_[segment].stage, pass.replica, peer);
        sequences.push_back(std::move(sequences_[{&step, segment, stream, pass.microbatch}]));
      }
    }
    std::map<Span, size_t> counts;
    for (Strand& strand : zip(sequences, segments_[segment], grid_.peers)) {
      const Record& record = *strand.members[0]->record;
      const bool may_span = record.kind == RecordKind::kModule ||
                            record.kind == RecordKind::kInputs ||
                            record.kind == RecordKind::kOutputs;
      Span span{may_span ? module_of(strand) : "", record.kind, record.is_gradient, 0};
      WovenCall call{{std::move(strand)}, group};
      if (may_span && !record.is_recompute && spanning_.contains(std::get<0>(span))) {
        std::get<3>(span) = counts[span]++;
        if (!continue_span(span, call)) continue;
      }
      calls_.push_back(std::move(call));
    }
  }

  using Span = std::tuple<std::string, RecordKind, bool, size_t>;

  // Returns whether the call is to be added.
  bool continue_span(const Span& span, WovenCall& call) {
    const auto [open, is_new] = open_.try_emplace(span, calls_.size());
    if (is_new) return true;
    if (std::get<1>(span) == RecordKind::kInputs) return false;
    std::vector<Strand> earlier = std::exchange(calls_[open->second].strands, {});
    if (std::get<1>(span) == RecordKind::kModule)
      call.strands.insert(call.strands.begin(), earlier.begin(), earlier.end());
    open->second = calls_.size();
    return true;
  }

  const Grid& grid_;
  const std::vector<Segment>& segments_;
  std::set<std::string> spanning_;
  std::set<std::string> weighted_;
  std::map<std::tuple<const RankStep*, size_t, Stream, size_t>, Sequence> sequences_;
  std::map<Span, size_t> open_;
  std::vector<WovenCall> calls_;
};

}  // namespace

std::string module_of(const Strand& strand) {
  const Node& node = *strand.members[0];
  const Record& record = *node.record;
  const bool is_at_edge = record.kind == RecordKind::kInputs || record.kind == RecordKind::kOutputs;
  const Node& call = node.forward == kNone ? node : strand.members[0].step->graph()[node.forward];
  const bool is_loose =
      call.is_outside_modules() && strand.members[0].step->graph().trace().level != "L1";
  if (is_loose || (is_at_edge && record.module == strand.segment->chunk)) return {};
  return strand.segment->renamed(record.module);
}

std::vector<WovenCall> weave(const Grid& grid, const Folding& folding,
                             const std::vector<Segment>& segments) {
  Weaver weaver(grid, segments);
  for (size_t group = 0; group < folding.size(); ++group) weaver.add_group(folding[group], group);
  weaver.add_updates();
  return weaver.take();
}

}  // namespace tensorprobe::merge
