#include "tensorprobe/compare/renaming.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

namespace tensorprobe {
namespace {

using Paths = std::unordered_set<std::string>;

// The attributes in which PyTorch's wrappers keep the module that they wrap.
constexpr std::array<std::string_view, 4> kWrapped{"module", "_orig_mod", "_fsdp_wrapped_module",
                                                   "_checkpoint_wrapped_module"};
constexpr int kDeepestWrapper = 3;

Paths paths_of(const Graph& graph, const Renaming& renaming) {
  Paths paths;
  for (const std::string_view module : graph.modules()) paths.insert(renaming(module));
  paths.erase("");
  return paths;
}

// The prefix without which most of `wrapped` are among `plain`, and how many those are.
std::pair<std::string, size_t> best_prefix(const Paths& wrapped, const Paths& plain) {
  std::map<std::string, size_t> votes;
  for (const std::string& path : wrapped) {
    size_t dot = path.find('.');
    for (int depth = 0; depth < kDeepestWrapper && dot != kNone; ++depth) {
      if (plain.contains(path.substr(dot + 1))) ++votes[path.substr(0, dot)];
      dot = path.find('.', dot + 1);
    }
  }
  if (votes.empty()) return {};
  return *std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
}

}  // namespace

std::string Renaming::operator()(std::string_view path) const {
  std::string moved;
  for (size_t end = path.size(); !moves.empty() && end != kNone && end > 0;
       end = path.rfind('.', end - 1)) {
    if (const auto move = moves.find(path.substr(0, end)); move != moves.end()) {
      path = moved = move->second + std::string(path.substr(end));
      break;
    }
  }
  std::string plain;
  plain.reserve(path.size());
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('.'));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
    if (std::ranges::count(kWrapped, part) > 0) continue;
    plain.append(plain.empty() ? "" : ".").append(part);
  }
  if (plain == prefix) return {};
  const bool is_inside =
      !prefix.empty() && plain.starts_with(prefix) && plain[prefix.size()] == '.';
  if (is_inside) plain.erase(0, prefix.size() + 1);
  const auto synonym = synonyms.find(plain);
  return synonym == synonyms.end() ? plain : synonym->second;
}

std::pair<Renaming, Renaming> find_renamings(const Graph& target, const Graph& golden,
                                             Renaming::Moves of_target) {
  std::pair<Renaming, Renaming> both{{{}, std::move(of_target)}, {}};
  const Paths targets = paths_of(target, both.first);
  const Paths goldens = paths_of(golden, both.second);
  const auto common = static_cast<size_t>(std::ranges::count_if(
      targets, [&](const std::string& path) { return goldens.contains(path); }));
  if (2 * common >= std::min(targets.size(), goldens.size())) return both;
  const auto [target_prefix, target_votes] = best_prefix(targets, goldens);
  const auto [golden_prefix, golden_votes] = best_prefix(goldens, targets);
  if (std::max(target_votes, golden_votes) <= common) return both;
  if (target_votes >= golden_votes) {
    both.first.prefix = target_prefix;
  } else {
    both.second.prefix = golden_prefix;
  }
  return both;
}

}  // namespace tensorprobe
