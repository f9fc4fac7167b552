#include "tensorprobe/compare/merge/segments.h"

#include <algorithm>
#include <tuple>

#include "tensorprobe/compare/renaming.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::merge {
namespace {

std::string joined(std::string_view outer, std::string_view inner) {
  return std::string(outer).append(outer.empty() || inner.empty() ? "" : ".").append(inner);
}

std::string_view below(std::string_view path, std::string_view module) {
  return path.substr(std::min(path.size(), module.size() + (module.empty() ? 0 : 1)));
}

bool feeds(const Visit& before, const Visit& after) {
  return std::ranges::any_of(after.inputs, [&](const TensorInfo* input) {
    return std::ranges::any_of(before.outputs, [&](const TensorInfo* output) {
      return fingerprint(*input) != 0 && fingerprint(*input) == fingerprint(*output);
    });
  });
}

// A list of models has paths 0, 1, ..., as has a list of layers. But a layer feeds the next.
std::vector<std::string> chunks_of(const RankStep& step, const ParallelSizes& sizes) {
  std::vector<std::string> chunks;
  const Visit* before = nullptr;
  size_t fed = 0;
  for (const Visit& visit : step.visits()) {
    if (visit.pass != 0 || visit.is_rehearsal || !visit.has_weights) continue;
    const std::string chunk(visit.path.substr(0, visit.path.find('.')));
    if (!parse_index(chunk)) return {""};
    if (std::ranges::count(chunks, chunk) == 0) {
      chunks.push_back(chunk);
      fed += before != nullptr && feeds(*before, visit) ? 1 : 0;
    }
    before = &visit;
  }
  const bool are_layers = fed > 0 && fed + 1 == chunks.size() && sizes.virtual_stages <= 1;
  return chunks.empty() || are_layers ? std::vector<std::string>{""} : chunks;
}

// Visits what the first pass has in a segment.
template <typename Visitor>
void for_each_node(const RankStep& step, const Segment& segment, Visitor visit) {
  for (size_t index = 0; index < step.graph().size(); ++index) {
    const Node& node = step.graph()[index];
    if (step.role(index).stream == Stream::kForward && step.pass_of(index) == 0 &&
        is_inside(node.record->module, segment.chunk)) {
      visit(node);
    }
  }
}

std::vector<std::string> weighted_modules(const RankStep& step, const Segment& segment) {
  std::vector<std::string> modules;
  std::set<std::string_view> seen;
  for_each_node(step, segment, [&](const Node& node) {
    const auto is_weight = [&](const Leaf& leaf) { return !parameter_name(node, leaf).empty(); };
    if (std::ranges::any_of(node.leaves, is_weight) && seen.insert(node.record->module).second)
      modules.push_back(node.record->module);
  });
  return modules;
}

// For each list of layers, by its path within the chunk: the numbers that a segment has of it.
using Numbers = std::map<std::string, std::set<int64_t>>;

Numbers layer_numbers(const RankStep& step, const Segment& segment, bool with_identities) {
  Numbers numbers;
  for_each_node(step, segment, [&](const Node& node) {
    if (!with_identities && is_identity(node)) return;
    const std::string_view path = below(node.record->module, segment.chunk);
    for (size_t begin = 0; begin < path.size();) {
      const size_t end = std::min(path.find('.', begin), path.size());
      if (const std::optional<int64_t> number = parse_index(path.substr(begin, end - begin))) {
        numbers[std::string(without_last_part(path.substr(0, end)))].insert(*number);
        break;
      }
      begin = end + 1;
    }
  });
  return numbers;
}

// Each stage may keep a whole list of layers, with identities in the places of the others' layers.
void leave_out_placeholders(const Grid& grid, std::vector<std::pair<Segment, Numbers>>& segments) {
  std::vector<Numbers> working;
  std::map<std::string, std::set<int64_t>> taken;
  std::set<std::string> renumbered;
  for (const auto& [segment, all] : segments) {
    working.push_back(layer_numbers(grid.at(segment.stage, 0, 0), segment, false));
    for (const auto& [list, numbers] : working.back()) {
      for (const int64_t number : numbers) {
        if (!taken[list].insert(number).second) renumbered.insert(list);
      }
    }
  }
  for (size_t at = 0; at < segments.size(); ++at) {
    for (auto& [list, numbers] : working[at]) {
      if (!renumbered.contains(list)) segments[at].second[list] = std::move(numbers);
    }
  }
}

// Where the segments have kept the model's numbers, those say what the order is.
void sort_by_numbers(std::vector<std::pair<Segment, Numbers>>& segments) {
  for (const auto& [list, ignored] : Numbers(segments[0].second)) {
    std::set<int64_t> firsts;
    for (const auto& [segment, numbers] : segments) {
      if (numbers.contains(list)) firsts.insert(*numbers.at(list).begin());
    }
    if (firsts.size() != segments.size()) continue;
    std::ranges::sort(segments, {},
                      [name = list](const auto& entry) { return *entry.second.at(name).begin(); });
    return;
  }
}

std::vector<std::string> whole_paths(const std::vector<Segment>& segments) {
  std::vector<std::string> paths;
  for (const Segment& segment : segments) {
    for (const std::string& path : segment.weighted)
      paths.push_back(Renaming{}(segment.renamed(path)));
  }
  return paths;
}

// For each path: the position of its first occurrence among the distinct ones. Each stage may have
// its own copy of a module, as of one that holds the rotary frequencies.
std::vector<size_t> first_places(const std::vector<std::string>& paths) {
  std::map<std::string_view, size_t> seen;
  std::vector<size_t> places;
  places.reserve(paths.size());
  for (const std::string& path : paths)
    places.push_back(seen.try_emplace(path, seen.size()).first->second);
  return places;
}

// For each of `own`, the one of `theirs` in its place. Empty if they are not as many.
std::vector<std::string> counterparts(const std::vector<std::string>& own,
                                      const std::vector<std::string>& theirs) {
  if (own.size() == theirs.size()) return theirs;
  std::vector<std::string> distinct;
  for (const std::string& path : theirs) {
    if (std::ranges::count(distinct, path) == 0) distinct.push_back(path);
  }
  std::vector<std::string> found;
  if (std::set(own.begin(), own.end()).size() != distinct.size()) return found;
  for (const size_t place : first_places(own)) found.push_back(distinct[place]);
  return found;
}

}  // namespace

bool is_identity(const Node& node) {
  const size_t result = first_result(node);
  return node.record->kind == RecordKind::kModule && !node.has_children && result != kNone &&
         node.leaves[0].tensor != nullptr && !node.leaves[0].is_output &&
         fingerprint(*node.leaves[0].tensor) != 0 &&
         fingerprint(*node.leaves[0].tensor) == fingerprint(*node.leaves[result].tensor);
}

std::string Segment::renamed(std::string_view path) const {
  if (moves.empty()) return std::string(path);
  for (std::string_view module = path;; module = without_last_part(module)) {
    if (const auto move = moves.find(module); move != moves.end())
      return joined(move->second, below(path, module));
    if (module.empty()) return std::string(path);
  }
}

std::vector<Segment> find_segments(const Grid& grid, const ParallelSizes& sizes) {
  std::multimap<size_t, Segment> by_turn;
  for (size_t stage = 0; stage < grid.stages; ++stage) {
    const std::vector<std::string> chunks =
        grid.stages > 1 ? chunks_of(grid.at(stage, 0, 0), sizes) : std::vector<std::string>{""};
    for (size_t turn = 0; turn < chunks.size(); ++turn)
      by_turn.emplace(turn, Segment{stage, chunks[turn]});
  }
  std::vector<std::pair<Segment, Numbers>> found;
  for (auto& [turn, segment] : by_turn) {
    const RankStep& step = grid.at(segment.stage, 0, 0);
    segment.weighted = weighted_modules(step, segment);
    found.emplace_back(segment, layer_numbers(step, segment, true));
  }
  if (found.size() > 1) leave_out_placeholders(grid, found);
  sort_by_numbers(found);

  std::vector<Segment> segments;
  std::map<std::string, std::pair<int64_t, int64_t>> ranges;  // The first number, and the next.
  for (auto& [segment, numbers] : found) {
    if (!segment.chunk.empty()) segment.moves[segment.chunk] = "";
    for (const auto& [list, own] : numbers) {
      auto& [first, next] = ranges.try_emplace(list, *own.begin(), *own.begin()).first->second;
      const int64_t shift = *own.begin() == first ? next - first : 0;
      for (const int64_t number : own) {
        if (shift == 0) break;
        segment.moves[joined(segment.chunk, joined(list, std::to_string(number)))] =
            joined(list, std::to_string(number + shift));
      }
      next = *own.rbegin() + shift + 1;
    }
    segments.push_back(std::move(segment));
  }
  return segments;
}

void adopt_paths(std::vector<Segment>& pipeline, const std::vector<Segment>& other) {
  const std::vector<std::string> own = whole_paths(pipeline);
  const std::vector<std::string> theirs = counterparts(own, whole_paths(other));
  if (theirs.empty() ||
      std::set(own.begin(), own.end()) == std::set(theirs.begin(), theirs.end())) {
    return;
  }
  auto next = theirs.begin();
  for (Segment& segment : pipeline) {
    segment.moves.clear();
    if (!segment.chunk.empty()) segment.moves[segment.chunk] = "";
    // The modules around two that pair do too, as far as their children's names agree.
    std::map<std::string, std::set<std::string>> around;
    for (const std::string& path : segment.weighted) {
      std::string_view from = path;
      std::string_view to = *next++;
      segment.moves[path] = to;
      while (from != segment.chunk && !to.empty() &&
             below(from, without_last_part(from)) == below(to, without_last_part(to))) {
        from = without_last_part(from);
        to = without_last_part(to);
        around[std::string(from)].emplace(to);
      }
    }
    for (const auto& [from, choices] : around) {
      const std::string_view to = *choices.begin();
      const auto stays_inside = [&, outer = std::string_view(from)](const std::string& path) {
        return !is_inside(path, outer) || is_inside(segment.moves.at(path), to);
      };
      if (choices.size() == 1 && std::ranges::all_of(segment.weighted, stays_inside))
        segment.moves[from] = to;
    }
  }
}

}  // namespace tensorprobe::merge
