#include "tensorprobe/compare/merge/merged_trace.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/compare/saved_tensor.h"
#include "tensorprobe/compare/scope_matching.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::merge {
namespace {

// Integers are left out: they are sizes and offsets, which each shard has of its own.
uint64_t signature(const Node& node) {
  const std::hash<std::string_view> hash;
  uint64_t key = hash(node.record->kind == RecordKind::kCall ? node.subject : "");
  for (const Leaf& leaf : node.leaves) {
    if (leaf.argument == nullptr) continue;
    const Json& value = (*leaf.argument)["value"];
    const bool is_setting = std::get_if<double>(value.number()) != nullptr ||
                            value.boolean() != nullptr || (*leaf.argument)["type"].text() == "str";
    if (leaf.argument->is_null() || (is_setting && !leaf.is_output))
      key = mixed(mixed(key, hash(leaf.slot)), hash(compact_json(value)));
  }
  return key;
}

uint64_t function_of(const Node& node) { return std::hash<std::string_view>()(node.subject); }

uint64_t in_its_module(uint64_t key, const Node& node) {
  return mixed(key, std::hash<std::string>()(node.record->module));
}

// Whether a rank keeps a result as it is, and hands nothing of its size to a later collective.
bool is_final(const Member& member) {
  const Record& record = *member->record;
  if (record.is_gradient || record.is_recompute || !record.parent.empty() ||
      (record.kind != RecordKind::kModule && record.kind != RecordKind::kOutputs)) {
    return false;
  }
  // Level L0 has no collectives, so only the model as a whole is held to it.
  const Graph& graph = member.step->graph();
  if (graph.trace().level == "L0" && !record.module.empty()) return false;
  // Nor has a native program, which may show the layers of a model with no scope around them.
  if (is_native(graph) && !record.module.empty() && member.node + 1 < graph.size()) return false;
  std::set<double> counts;
  for (const Leaf& leaf : member->leaves) {
    if (leaf.tensor != nullptr && (leaf.is_output || record.kind == RecordKind::kOutputs))
      counts.insert(count_of(*leaf.tensor));
  }
  const auto has_such_size = [&](const Leaf& leaf) {
    return leaf.tensor != nullptr && counts.contains(count_of(*leaf.tensor));
  };
  return std::ranges::none_of(
      std::span(graph.nodes()).subspan(member.node), [&](const Node& later) {
        return (later.family == Family::kCollective || later.subject.starts_with("Distributed.")) &&
               std::ranges::any_of(later.leaves, has_such_size);
      });
}

// A NaN hides the statistics, but not what the sketch has kept.
uint64_t identity_of(const TensorInfo& tensor) {
  if (tensor.nan_count == 0) return fingerprint(tensor);
  return mixed(static_cast<uint64_t>(tensor.nan_count), std::bit_cast<uint64_t>(tensor.kept_norm));
}

// In the order of leaves().
template <typename Visit>
void for_each_value(Value& value, Visit& visit) {  // NOLINT(misc-no-recursion)
  if (auto* list = std::get_if<Value::List>(&value.content)) {
    for (Value& item : *list) for_each_value(item, visit);
  } else if (auto* dict = std::get_if<Value::Dict>(&value.content)) {
    for (Value::Member& member : *dict) for_each_value(member.value, visit);
  } else {
    visit(value);
  }
}

template <typename Visit>
void for_each_value(Record& record, Visit visit) {
  for (Value& value : record.args) for_each_value(value, visit);
  for (Value::Member& member : record.kwargs) for_each_value(member.value, visit);
  for (Value::Member& member : record.parameters) for_each_value(member.value, visit);
  for (Value& value : record.outputs) for_each_value(value, visit);
}

size_t leaf_at(const Node& node, const std::string& slot, size_t likeliest) {
  if (likeliest < node.leaves.size() && node.leaves[likeliest].slot == slot) return likeliest;
  const auto found = std::ranges::find(node.leaves, slot, &Leaf::slot);
  return found == node.leaves.end() ? kNone : static_cast<size_t>(found - node.leaves.begin());
}

int64_t counter_of(std::string_view name) {
  const size_t last = name.rfind('.');
  if (const std::optional<int64_t> number = parse_index(name.substr(last + 1))) return *number;
  name = name.substr(0, last);
  return parse_index(name.substr(name.rfind('.') + 1)).value_or(0);
}

class TraceWriter {
 public:
  TraceWriter(const Grid& grid, const std::vector<WovenCall>& calls, const Repertoire& other,
              MergedStep& merged)
      : calls_(calls), other_(other), merged_(merged) {
    for (const RankStep* step : grid.ranks) take_in(*step);
    const Trace& first = grid.ranks[0]->graph().trace();
    trace_.folder = grid.ranks.size() > 1 ? first.folder.parent_path() : first.folder;
    std::tie(trace_.task, trace_.level, trace_.framework, trace_.is_ours, trace_.settings) =
        std::tie(first.task, first.level, first.framework, first.is_ours, first.settings);
    trace_.hashes_raw_bits = first.hashes_raw_bits;
    // Gradients are reduced out of sight, as in any job of several ranks.
    trace_.world_size = 2;
    for (size_t index = 0; index < calls.size(); ++index) {
      for (const Strand& strand : calls[index].strands) {
        for (const Member& member : strand.members) ranks_[member.step].merged[member.node] = index;
      }
      names_.push_back(name(calls[index]));
    }
  }

  Trace write() {
    trace_.records.reserve(calls_.size());
    for (size_t index = 0; index < calls_.size(); ++index) {
      if (index > 0 && calls_[index].group != calls_[index - 1].group) results_.clear();
      add(index);
    }
    return std::move(trace_);
  }

 private:
  struct Rank {
    std::vector<size_t> merged;  // For each node.
    std::map<size_t, std::vector<size_t>> sent;
  };
  struct Result {
    std::string name;
    const Segment* segment;
    size_t index;
  };

  void take_in(const RankStep& step) {
    const Trace& trace = step.graph().trace();
    Rank& rank = ranks_[&step];
    rank.merged.assign(step.graph().size(), kNone);
    for (const Exchange& exchange : find_exchanges(step.graph(), step.rank()))
      rank.sent[exchange.node] = exchange.sent;
    trace_.is_finished = trace_.is_finished && trace.is_finished;
    trace_.problems.insert(trace_.problems.end(), trace.problems.begin(), trace.problems.end());
    for (size_t node = 0; node < step.graph().size(); ++node)
      merged_.loop_calls += step.role(node).stream == Stream::kLoop ? 1 : 0;
  }

  size_t merged_index(const RankStep* step, size_t node) const {
    const std::vector<size_t>& merged = ranks_.at(step).merged;
    return node < merged.size() ? merged[node] : kNone;
  }

  // As a single process would count it.
  std::string name(const WovenCall& call) {
    const Strand& strand = call.strands[0];
    const Member& member = strand.members[odd_one(strand).first];
    const Record& record = *member->record;
    const std::string_view subject = parse_name(record.name).subject;
    const bool is_placed = record.kind != RecordKind::kCall && record.kind != RecordKind::kSaved;
    const std::string stem =
        record.kind == RecordKind::kUpdate
            ? name_stem(record.kind, strand.segment->renamed(subject))
            : name_stem(record.kind, subject, is_placed ? module_of(strand) : "");
    const size_t forward = merged_index(member.step, member->forward);
    int64_t& next = next_counters_[record_name(record.kind, stem, 0, record.is_gradient)];
    for (int64_t counter = forward < names_.size() ? counter_of(names_[forward]) : next++;;
         counter = next++) {
      std::string name = record_name(record.kind, stem, counter, record.is_gradient);
      if (taken_.insert(name).second) return name;
    }
  }

  // The position of the member that stands for all, and whether it is unlike the others.
  std::pair<size_t, bool> odd_one(const Strand& strand) const {
    if (strand.members.size() == 1) return {0, false};
    const bool has_one_function = std::ranges::all_of(strand.members, [&](const Member& member) {
      return member->subject == strand.members[0]->subject;
    });
    std::vector<uint64_t> keys;
    std::map<uint64_t, size_t> counts;
    for (const Member& member : strand.members)
      ++counts[keys.emplace_back(has_one_function ? signature(*member) : function_of(*member))];
    const auto odd = std::ranges::min_element(keys, {}, [&](uint64_t key) {
      return std::tuple(other_.contains(in_its_module(key, *strand.members[0])),
                        other_.contains(key), counts.at(key));
    });
    return {static_cast<size_t>(odd - keys.begin()), counts.size() > 1};
  }

  void add(size_t index) {
    const std::vector<Strand>& strands = calls_[index].strands;
    const auto [odd, is_odd] = odd_one(strands[0]);
    const Member& member = strands[0].members[odd];
    Record& record = trace_.records.emplace_back(
        merged_record(strands[0], odd, index, true, strands.size() == 1));
    if (strands.size() > 1)
      record.outputs = merged_record(strands.back(), 0, index, false, true).outputs;

    const Trace& own = member.step->graph().trace();
    const Trace::Links links{merged_index(member.step, own.links[member.node].parent),
                             merged_index(member.step, own.links[member.node].forward)};
    trace_.links.push_back(links);
    record.name = names_[index];
    record.module = module_of(strands[0]);
    record.parent = links.parent == kNone ? "" : names_[links.parent];
    record.forward = links.forward == kNone ? "" : names_[links.forward];
    record.collective = {};
    if (record.stack >= 0) {
      const Frames& frames = own.stacks[static_cast<size_t>(record.stack)];
      const auto [stack, is_new] = stacks_.try_emplace(&frames, trace_.stacks.size());
      if (is_new) trace_.stacks.push_back(frames);
      record.stack = static_cast<int>(stack->second);
    }

    Source& source =
        merged_.sources.emplace_back(Source{{}, &record, strands[0].is_partial, is_odd});
    for (const Strand& strand : strands) {
      for (const Member& one : strand.members)
        source.calls.push_back({one.step->rank(), one->record->name});
    }
    std::swap(source.calls[0], source.calls[odd]);
    source.is_final = strands.back().peers > 1 && is_final(strands.back().members[0]);
    size_t alike = 0;
    for (const Member& one : strands[0].members) {
      if (!is_odd || one->subject != member->subject) continue;
      source.substituting.insert(one.step->rank());
      ++alike;
    }
    if (alike == strands[0].members.size()) source.substituting.clear();
  }

  Record merged_record(const Strand& strand, size_t chosen, size_t index, bool with_inputs,
                       bool with_outputs) {
    const Member& member = strand.members[chosen];
    Record record = *member->record;
    const auto sent = ranks_.at(member.step).sent.find(member.node);
    size_t leaf = kNone;
    for_each_value(record, [&](Value& value) {
      const Leaf& own = member->leaves[++leaf];
      if (own.tensor == nullptr) return;
      // What a collective is to fill holds anything.
      const bool is_buffer = !own.is_output && sent != ranks_.at(member.step).sent.end() &&
                             std::ranges::count(sent->second, leaf) == 0;
      if (is_buffer || !(own.is_output ? with_outputs : with_inputs)) {
        value.content = Json();
      } else {
        value.content = merged_tensor(strand, own, leaf, index);
      }
    });
    return record;
  }

  Value::Tensor merged_tensor(const Strand& strand, const Leaf& leaf, size_t position,
                              size_t index) {
    Pieces pieces{{}, strand.peers};
    std::string producer;
    std::tuple<bool, bool, size_t> strongest;
    for (const Member& member : strand.members) {
      const size_t at = leaf_at(*member, leaf.slot, position);
      if (at == kNone || member->leaves[at].tensor == nullptr) continue;
      pieces.all.push_back(piece_of(member, *member->leaves[at].tensor));
      auto [name, strength] = producer_of_piece(strand, member, at, index);
      if (name.empty() || (!producer.empty() && strength <= strongest)) continue;
      producer = std::move(name);
      strongest = strength;
    }
    if (pieces.all.size() < strand.members.size()) pieces.peers = pieces.all.size();
    pieces.recipe = plain_recipe(pieces);
    auto whole = std::make_shared<TensorInfo>(*make_whole(pieces, pieces.recipe));
    describe(pieces, *whole);
    // What made one pass's share of a gradient does not vouch for the reduction.
    const bool is_reduced = calls_[index].group == kNone && merged_.passes * pieces.all.size() > 1;
    whole->producer = is_reduced ? "" : std::move(producer);
    if (!leaf.tensor->parameter.empty())
      whole->parameter = strand.segment->renamed(leaf.tensor->parameter);
    if (leaf.is_output && calls_[index].group != kNone) {
      for (const Piece& piece : pieces.all) {
        results_.try_emplace(identity_of(*piece.tensor),
                             Result{names_[index] + "." + leaf.slot, strand.segment, index});
      }
    }
    merged_.pieces.emplace(whole.get(), std::move(pieces));
    return whole;
  }

  Piece piece_of(const Member& member, const TensorInfo& tensor) {
    const Trace& trace = member.step->graph().trace();
    auto copy = std::make_shared<TensorInfo>(tensor);
    copy->data_name.clear();
    // In msprobe's dumps a checksum that differs is a finding.
    if (!trace.is_ours) copy->checksum.clear();
    if (!has_file(trace, tensor)) return {copy, member.step->rank()};
    const Path file = trace.tensor_path(tensor);
    copy->data_name = trace.folder.filename().string() + ":" + tensor.data_name;
    trace_.tensor_files[copy->data_name] = file;
    return {copy, member.step->rank(), file.string()};
  }

  std::pair<std::string, std::tuple<bool, bool, size_t>> producer_of_piece(const Strand& strand,
                                                                           const Member& member,
                                                                           size_t leaf,
                                                                           size_t index) const {
    const Graph& graph = member.step->graph();
    const Port from = member->producers[leaf];
    const size_t merged = merged_index(member.step, from.node);
    if (merged < index && calls_[merged].strands.back().segment == strand.segment)
      return {names_[merged] + "." + graph[from].slot, strength_of(merged)};
    // It has come through a message, or a wrapper's call.
    const uint64_t key = identity_of(*member->leaves[leaf].tensor);
    const auto found = key == 0 ? results_.end() : results_.find(key);
    if (found == results_.end() || !graph.trace().is_ours) return {};
    const bool is_handed_on = found->second.segment != strand.segment &&
                              !member->record->is_gradient && !member->leaves[leaf].is_output;
    const bool is_sent = member->family == Family::kCollective && !member->leaves[leaf].is_output;
    return {from || is_handed_on || is_sent ? found->second.name : "",
            strength_of(found->second.index)};
  }

  // Of the pieces' producers, the most telling is a call that only some ranks make.
  std::tuple<bool, bool, size_t> strength_of(size_t index) const {
    const Strand& strand = calls_[index].strands[0];
    return {strand.is_partial, strand.is_partial && !other_.contains(signature(*strand.members[0])),
            index};
  }

  const std::vector<WovenCall>& calls_;
  const Repertoire& other_;
  MergedStep& merged_;
  Trace trace_;
  std::unordered_map<const RankStep*, Rank> ranks_;
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> next_counters_;
  std::unordered_map<const Frames*, size_t> stacks_;
  std::unordered_map<uint64_t, Result> results_;  // Of the group at hand, by their fingerprints.
};

}  // namespace

Repertoire repertoire_of(const Grid& grid) {
  Repertoire repertoire;
  for (size_t stage = 0; stage < grid.stages; ++stage) {
    for (const Node& node : grid.at(stage, 0, 0).graph().nodes()) {
      for (const uint64_t key : {signature(node), function_of(node)})
        repertoire.insert({key, in_its_module(key, node)});
    }
  }
  return repertoire;
}

Trace merged_trace(const Grid& grid, const std::vector<WovenCall>& calls, const Repertoire& other,
                   MergedStep& merged) {
  merged.layout = grid.text();
  merged.passes = grid.passes();
  merged.microbatches = grid.microbatches();
  merged.stages = grid.stages;
  return TraceWriter(grid, calls, other, merged).write();
}

}  // namespace tensorprobe::merge
