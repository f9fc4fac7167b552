#include "tensorprobe/report/page/model_tree.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

namespace tensorprobe::page {
namespace {

constexpr size_t kDeepest = 100;

// A record that is nested too deeply, as in a cycle, is taken to be in no other.
std::vector<size_t> linked_parents(const Rows& rows) {
  std::vector<size_t> parents(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    parents[row] = rows.row_beside(row, rows.graph(row).trace().links[rows.index(row)].parent);
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    size_t depth = 0;
    for (size_t at = parents[row]; at != kNone && depth < kDeepest; at = parents[at]) ++depth;
    if (depth == kDeepest) parents[row] = kNone;
  }
  return parents;
}

// The next path on the way from `from` to `to`. The items of a list go with its name: "layers.3".
std::string_view step_towards(std::string_view from, std::string_view to) {
  size_t end = to.find('.', from.size() + 1);
  const auto is_digit = [&](size_t at) {
    return at < to.size() && std::isdigit(static_cast<uint8_t>(to[at])) != 0;
  };
  if (end != std::string_view::npos && is_digit(end + 1)) end = to.find('.', end + 1);
  return to.substr(0, end);
}

class TreeBuilder {
 public:
  TreeBuilder(const Rows& rows, const Recomputation& recomputation)
      : rows_(rows), children_(rows.size()) {
    const std::vector<size_t> order = rows.in_order();
    std::vector<size_t> parents = linked_parents(rows);
    std::vector<size_t> outermost;
    for (const size_t row : order)
      (parents[row] == kNone ? outermost : children_[parents[row]]).push_back(row);
    places_.resize(rows.size());
    for (size_t at = 0; at < order.size(); ++at) places_[order[at]] = at;
    if (!rows.golden_only().empty()) find_target_paths();
    tree_.reserve(rows.size() + rows.size() / 8);
    for (Pass& pass : find_passes(rows, recomputation, outermost)) {
      if (pass.kind == PassKind::kBackward) adopt_strays(pass.rows);
      pass_ = {.pass = pass.kind, .micro_step = pass.micro_step};
      const size_t branch = open(0, kNone, {});
      add_all(pass.rows, {}, 1);
      close(branch);
    }
  }

  ModelTree take() { return std::move(tree_); }

 private:
  void find_target_paths() {
    for (size_t row = 0; row < rows_.target().size(); ++row) {
      if (const Node* golden = rows_.golden(row))
        target_paths_.try_emplace(golden->module, rows_[row].record->module);
    }
  }

  std::string_view path_of(size_t row) const {
    const auto found =
        rows_.is_golden_only(row) ? target_paths_.find(rows_[row].module) : target_paths_.end();
    return found != target_paths_.end() ? found->second : rows_[row].record->module;
  }

  bool is_module_gradient(size_t row) const {
    return rows_[row].record->kind == RecordKind::kModule && rows_[row].record->is_gradient;
  }

  using ByPath = std::unordered_map<std::string_view, std::vector<size_t>>;

  void index_modules(std::span<const size_t> rows, ByPath& modules) const {
    for (const size_t row : rows) {
      if (!is_module_gradient(row)) continue;
      modules[path_of(row)].push_back(row);
      index_modules(children_[row], modules);
    }
  }

  // Parameters' gradients and recomputed calls go under the backward record of their module, or of
  // the nearest around it.
  void adopt_strays(std::vector<size_t>& outermost) {
    ByPath modules;
    index_modules(outermost, modules);
    const auto place_of = [&](size_t row) { return places_[row]; };
    for (auto& [path, calls] : modules) std::ranges::sort(calls, {}, place_of);
    std::erase_if(outermost, [&](size_t row) {
      if (is_module_gradient(row) || rows_[row].is_outside_modules()) return false;
      std::string_view path = path_of(row);
      while (!modules.contains(path) && !path.empty()) {
        const size_t dot = path.rfind('.');
        path = path.substr(0, dot == std::string_view::npos ? 0 : dot);
      }
      if (!modules.contains(path)) return false;
      const std::vector<size_t>& calls = modules.at(path);
      const auto next = std::ranges::lower_bound(calls, places_[row], {}, place_of);
      std::vector<size_t>& siblings = children_[next == calls.end() ? calls.back() : *next];
      siblings.insert(std::ranges::lower_bound(siblings, places_[row], {}, place_of), row);
      return true;
    });
  }

  size_t open(size_t depth, size_t row, std::string_view module) {
    tree_.push_back({depth, 0, row, module, pass_.pass, pass_.micro_step});
    return tree_.size() - 1;
  }

  void close(size_t branch) { tree_[branch].end = tree_.size(); }

  // Rows that lie deeper in the model than `around` get a branch for each module between.
  void add_all(std::span<const size_t> rows, std::string_view around, size_t depth) {
    std::vector<size_t> between;
    const auto innermost = [&] { return between.empty() ? around : tree_[between.back()].module; };
    for (const size_t row : rows) {
      const std::string_view path = path_of(row);
      for (; !between.empty() && !is_inside(path, innermost()); between.pop_back())
        close(between.back());
      const bool is_module = rows_[row].record->kind == RecordKind::kModule;
      while (path != innermost() && is_inside(path, innermost()) && between.size() < kDeepest) {
        const std::string_view next = step_towards(innermost(), path);
        if (is_module && next == path) break;
        between.push_back(open(depth + between.size(), kNone, next));
      }
      const size_t branch = open(depth + between.size(), row, {});
      if (!children_[row].empty()) add_all(children_[row], path, depth + between.size() + 1);
      close(branch);
    }
    for (const size_t branch : between) close(branch);
  }

  const Rows& rows_;
  std::vector<std::vector<size_t>> children_;
  std::vector<size_t> places_;                                 // In the order of execution.
  std::unordered_map<size_t, std::string_view> target_paths_;  // By the golden run's module.
  Branch pass_;
  ModelTree tree_;
};

}  // namespace

ModelTree model_tree(const Rows& rows, const Recomputation& recomputation) {
  return TreeBuilder(rows, recomputation).take();
}

void pack_tree(const ModelTree& tree, Packer& out) {
  out.count(tree.size());
  size_t last_row = 0;
  for (const Branch& branch : tree) {
    out.count(branch.depth);
    if (branch.depth == 0) {
      out.count(static_cast<uint64_t>(branch.pass));
      out.count(branch.micro_step);
      continue;
    }
    out.link(branch.row, last_row);
    if (branch.row == kNone) {
      out.word(branch.module);
    } else {
      last_row = branch.row;
    }
  }
}

}  // namespace tensorprobe::page
