#include "tensorprobe/compare/step_pair.h"

#include <algorithm>
#include <atomic>

#include "tensorprobe/base/allocator.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/checksums.h"
#include "tensorprobe/compare/file_comparisons.h"
#include "tensorprobe/compare/merge/fit.h"
#include "tensorprobe/compare/other_forms.h"
#include "tensorprobe/compare/port_leaves.h"
#include "tensorprobe/compare/scope_matching.h"
#include "tensorprobe/compare/settings.h"

namespace tensorprobe {
namespace {

// A gradient goes by the slot of its tensor: one call may take more tensors than the other.
std::string_view label(const Graph& graph, Port port, bool by_forward) {
  const Port forward = by_forward ? differentiated(graph, port) : Port{};
  return graph[forward ? forward : port].slot;
}

// Whether one run has a + b, or a * b, where the other has b + a.
bool has_swapped_operands(const Node& target, const Node& golden) {
  const auto has_two = [](const Node& node) {
    return node.leaves.size() == 3 && node.leaves[0].tensor != nullptr &&
           node.leaves[1].tensor != nullptr && node.leaves[1].slot == "input.1" &&
           !node.record->is_gradient;
  };
  const bool commutes =
      target.family == Family::kProduct ||
      (target.family == Family::kSum && plain_name(target.subject).ends_with("add"));
  if (!commutes || !has_two(target) || !has_two(golden)) return false;
  const auto error = [&](size_t t, size_t g) {
    return std::min(2.0,
                    measure(*target.leaves[t].tensor, *golden.leaves[g].tensor, nullptr).error());
  };
  const double straight = error(0, 0) + error(1, 1);
  return straight > 0.5 && 4 * (error(0, 1) + error(1, 0)) < straight;
}

// The first of a golden node's leaves that fits, from the one that is likeliest.
template <typename Fits>
Port find_leaf(const Graph& golden, Port likeliest, Fits fits) {
  const size_t count = golden[likeliest.node].leaves.size();
  for (size_t offset = 0; offset < count; ++offset) {
    const Port candidate{likeliest.node, (likeliest.leaf + offset) % count};
    if (fits(candidate)) return candidate;
  }
  return {};
}

// The path of a buffer, or of a module's parameter, which a wrapper or a mapping changes. Else
// empty.
std::string path_of(const Graph& graph, Port port, const Renaming& renaming) {
  const Record& record = *graph[port.node].record;
  const std::string_view slot = graph[port].slot;
  const std::string name(slot.substr(slot.find('.') + 1));
  if (record.kind == RecordKind::kBuffers) return renaming(name);
  const bool is_parameter =
      record.kind == RecordKind::kParameterGradients || slot.starts_with("parameters.");
  return is_parameter ? renaming(record.module + "." + name) : "";
}

Port counterpart_between_tools(const StepPair& pair, Port port, Port likeliest) {
  const std::string& slot = pair.leaf(port).slot;
  const bool is_ours = pair.target.trace().is_ours;
  const Record& ours = *(is_ours ? pair.target[port.node] : pair.golden[likeliest.node]).record;
  const std::string wanted = is_ours ? slot : slot_by_keyword(slot, ours);
  return find_leaf(pair.golden, likeliest, [&](Port other) {
    const std::string& theirs = pair.golden[other].slot;
    return (is_ours ? slot_by_keyword(theirs, ours) : theirs) == wanted;
  });
}

Port counterpart(const StepPair& pair, Port port) {
  const Node& node = pair.target[port.node];
  const Port likeliest{pair.alignment.golden_of[port.node], port.leaf};
  if (pair.is_between_tools() && node.record->kind == RecordKind::kCall)
    return counterpart_between_tools(pair, port, likeliest);
  const Alignment& alignment = pair.alignment;
  if (node.record->kind == RecordKind::kBuffers || !alignment.target_paths.moves.empty() ||
      !alignment.target_paths.synonyms.empty()) {
    const std::string path = path_of(pair.target, port, alignment.target_paths);
    const auto has_path = [&](Port other) {
      return path_of(pair.golden, other, alignment.golden_paths) == path;
    };
    const Port found = path.empty() ? Port{} : find_leaf(pair.golden, likeliest, has_path);
    if (found || node.record->kind == RecordKind::kBuffers) return found;
  }
  const bool by_forward =
      node.forward != kNone && pair.golden[likeliest.node].forward != kNone && pair.are_both_ours();
  const Port forward = by_forward ? differentiated(pair.target, port) : Port{};
  const Leaf* paired = forward ? pair.golden_leaf(forward) : nullptr;
  const std::string_view wanted =
      paired != nullptr ? paired->slot : label(pair.target, port, by_forward);
  return find_leaf(pair.golden, likeliest, [&](Port other) {
    return pair.golden[other].is_output == pair.leaf(port).is_output &&
           label(pair.golden, other, by_forward) == wanted;
  });
}

void compare_arguments(const Leaf& target, const Leaf& golden, Cell& cell) {
  // As text, so that NaN equals NaN.
  cell.measurement.is_identical = *target.argument == *golden.argument ||
                                  compact_json(*target.argument) == compact_json(*golden.argument);
  cell.measurement.differs =
      !cell.measurement.is_identical && (*target.argument)["type"].text() != "torch.device";
  cell.outcome = Outcome::kPass;
}

// In a port, two arguments may mean the same and look different.
void compare_settings(StepPair& pair, size_t node) {
  const Node* golden = pair.golden_node(node);
  if (golden == nullptr || !pair.is_port(pair.target[node], *golden)) return;
  for (const SettingPair& setting : shared_settings(pair.target[node], *golden)) {
    const Port port{node, setting.target.leaf};
    if (port.leaf != kNone && pair.golden_port(port).leaf == setting.golden.leaf &&
        !setting.differs())
      pair.cell(port).measurement = {.is_identical = true};
  }
}

// msprobe lists the gradients of a call's last autograd node, and of a module's positional inputs.
bool is_listed_differently(const StepPair& pair, const Node& node, const Leaf& leaf) {
  return pair.is_between_tools() && node.record->is_gradient &&
         (leaf.is_output || leaf.slot != "input.0");
}

void pair_leaves(StepPair& pair, size_t index, const Mappings& mappings) {
  const Node& node = pair.target[index];
  const size_t other = pair.alignment.golden_of[index];
  const std::map<Port, Port>& rows = pair.alignment.mapped.leaves;
  const bool is_swapped = has_swapped_operands(node, pair.golden[other]);
  const bool is_port = pair.is_port(node, pair.golden[other]) ||
                       pair.alignment.last_part(0, index) != index ||
                       pair.alignment.last_part(1, other) != other;
  const std::vector<Port> by_meaning =
      is_port ? port_counterparts(pair, index) : std::vector<Port>();
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    Port& golden = pair.cell(port).golden;
    if (const auto row = rows.find(port); row != rows.end()) {
      golden = row->second;
    } else if (is_listed_differently(pair, node, pair.leaf(port))) {
      continue;
    } else if (const auto leaf =
                   mapped_argument(node, pair.leaf(port), pair.golden[other], mappings)) {
      if (*leaf != kNone) golden = {other, *leaf};
    } else if (is_port) {
      golden = by_meaning[port.leaf];
    } else {
      golden = is_swapped && port.leaf < 2 ? Port{other, 1 - port.leaf} : counterpart(pair, port);
    }
  }
}

template <typename Visit>
void for_each_pair(StepPair& pair, size_t node, Visit visit) {
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    if (const Leaf* golden = pair.golden_leaf(port)) visit(port, pair.leaf(port), *golden);
  }
}

template <typename Visit>
void for_each_node_in_parallel(const Graph& graph, Visit visit) {
  constexpr size_t kBlock = 1024;
  parallel_for((graph.size() + kBlock - 1) / kBlock, available_cores(), [&](size_t block) {
    expect_heap_growth(block * kBlock);
    for (size_t node = block * kBlock; node < std::min(graph.size(), (block + 1) * kBlock); ++node)
      visit(node);
  });
}

// The same shard, which one run has sketched by its place in the whole and the other has not.
bool is_placed_once(const TensorInfo& a, const TensorInfo& b) {
  const std::optional<Placement>& placement = a.placement ? a.placement : b.placement;
  return a.placement.has_value() != b.placement.has_value() && a.shape == b.shape &&
         !a.sketch.empty() && !b.sketch.empty() &&
         placement->global_shape.size() == placement->offset.size() &&
         element_count(placement->global_shape) > element_count(a.shape);
}

class Measurer {
 public:
  explicit Measurer(StepPair& pair)
      : pair_(pair),
        files_(pair.target.trace(), pair.golden.trace()),
        checksums_(pair.target.trace(), pair.golden.trace()) {}

  void run(const StepPair::Progress& progress) {
    const bool is_one_layout =
        !pair_.merged && pair_.target.trace().world_size == pair_.golden.trace().world_size;
    for (size_t node = 0; node < pair_.target.size(); ++node) {
      for_each_pair(pair_, node, [&](Port port, const Leaf& t, const Leaf& g) {
        if (t.tensor == nullptr || g.tensor == nullptr) return;
        if (is_one_layout && is_placed_once(*t.tensor, *g.tensor)) uses_sketches_ = false;
        checksums_.note(*t.tensor, *g.tensor);
        if (const std::optional<size_t> job = files_.add(*t.tensor, *g.tensor))
          job_of_[port] = *job;
      });
    }
    const auto& jobs = files_.run(progress);
    for (const auto& job : jobs) {
      if (!job.problem.empty()) pair_.unreadable_files.push_back(job.problem);
    }
    for_each_node_in_parallel(pair_.target, [&](size_t node) {
      for_each_pair(pair_, node, [&](Port port, const Leaf& t, const Leaf& g) {
        if (t.tensor == nullptr && g.tensor == nullptr) compare_arguments(t, g, pair_.cell(port));
        if (t.tensor == nullptr || g.tensor == nullptr) return;
        const auto job = job_of_.find(port);
        measure_tensors(port, *t.tensor, *g.tensor,
                        job == job_of_.end() ? nullptr : jobs[job->second].difference);
      });
      compare_settings(pair_, node);
    });
    pair_.hashes_differently = hashes_differently_;
  }

 private:
  void measure_tensors(Port port, const TensorInfo& t, const TensorInfo& g,
                       std::shared_ptr<const Difference> difference) {
    Cell& cell = pair_.cell(port);
    const bool can_compare = checksums_.can_compare(t, g);
    if (!can_compare && have_like_checksums(t, g)) hashes_differently_ = true;
    cell.outcome = Outcome::kUnchecked;
    if (uses_sketches_) {
      cell.measurement = measure(t, g, std::move(difference), can_compare);
    } else {
      TensorInfo unsketched = t;
      unsketched.sketch.clear();
      cell.measurement = measure(unsketched, g, std::move(difference), can_compare);
    }
    cell.is_by_checksum = checksums_.decides(*pair_.target[port.node].record, t, g);
    if (!cell.is_by_checksum) return;
    cell.measurement.method = std::max(cell.measurement.method, Method::kChecksums);
    cell.measurement.differs = t.checksum != g.checksum;
  }

  StepPair& pair_;
  FileComparisons files_;
  ChecksumRule checksums_;
  std::map<Port, size_t> job_of_;
  // Statistics understate an error. A call whose inputs had only those, and whose result had a
  // sketch, would be blamed for what it inherited.
  bool uses_sketches_ = true;
  std::atomic<bool> hashes_differently_ = false;
};

}  // namespace

std::string slot_by_keyword(const std::string& slot, const Record& ours) {
  constexpr std::string_view kInput = "input.";
  if (!slot.starts_with(kInput) || !ours.name.starts_with("Functional.")) return slot;
  const size_t end = std::min(slot.find('.', kInput.size()), slot.size());
  const int64_t position =
      parse_index(std::string_view(slot).substr(kInput.size(), end - kInput.size())).value_or(0);
  const int64_t keyword = position - std::ssize(ours.args);
  if (keyword < 0 || keyword >= std::ssize(ours.kwargs)) return slot;
  return "kwargs." + ours.kwargs[static_cast<size_t>(keyword)].key + slot.substr(end);
}

StepPair::StepPair(Graph target_graph, Graph golden_graph, const Location& place,
                   const Mappings& mappings, const Progress& progress,
                   std::shared_ptr<merge::MergedPair> of_ranks)
    : step(place.step),
      rank(place.rank),
      target(std::move(target_graph)),
      golden(std::move(golden_graph)),
      merged(std::move(of_ranks)),
      alignment(align(target, golden, mappings, merged != nullptr)),
      cells(target.size()) {
  // A gradient's leaves pair as those of its forward record have.
  for (const bool is_gradient : {false, true}) {
    for_each_node_in_parallel(target, [&](size_t index) {
      if (target[index].record->is_gradient != is_gradient) return;
      cells[index].resize(target[index].leaves.size());
      if (golden_node(index) != nullptr) pair_leaves(*this, index, mappings);
    });
    if (!is_gradient && has_mindspore()) unpair_other_forms(*this, mappings);
  }
  if (has_native(*this)) pair_scope_tensors(*this);
  if (merged) merge::fit_pieces(*this, *merged);
  Measurer(*this).run(progress);
  if (has_native(*this)) measure_scope_tensors(*this);
  if (has_mindspore()) allow_other_axis_order(*this);
}

bool StepPair::is_port(const Node& of_target, const Node& of_golden) const {
  if (!has_mindspore() || of_target.record->kind == RecordKind::kSaved) return false;
  if (of_target.is_mindspore != of_golden.is_mindspore) return true;
  if (of_target.record->kind == RecordKind::kUpdate)
    return of_target.record->op != of_golden.record->op;
  // The attribute that holds a Primitive does not matter.
  const auto spelling = [](const Node& node) {
    const std::string_view subject = node.recorded_subject();
    return std::pair(subject.substr(0, subject.find('.')), subject.substr(subject.rfind('.') + 1));
  };
  return spelling(of_target) != spelling(of_golden);
}

bool StepPair::is_same_operator(const Node& of_target, const Node& of_golden) const {
  return has_mindspore() ? of_target.operation == of_golden.operation
                         : of_target.subject == of_golden.subject;
}

const Node* StepPair::golden_node(size_t node) const {
  return alignment.golden_of[node] == kNone ? nullptr : &golden[alignment.golden_of[node]];
}

bool StepPair::arguments_differ(size_t node) const {
  for (Port port{node, 0}; port.leaf < cells[node].size(); ++port.leaf) {
    const bool is_argument = leaf(port).tensor == nullptr && !leaf(port).is_output;
    if (is_argument && cell(port).measurement.differs) return true;
  }
  return false;
}

bool StepPair::uses_float16(size_t node) const {
  const auto is_float16 = [](const Leaf& leaf) {
    return leaf.tensor != nullptr && parse_dtype(leaf.tensor->dtype) == DType::kFloat16;
  };
  const Node* other = golden_node(node);
  return std::ranges::any_of(target[node].leaves, is_float16) ||
         (other != nullptr && std::ranges::any_of(other->leaves, is_float16));
}

double StepPair::largest_input_error(size_t node) const {
  double error = 0;
  for (Port port{node, 0}; port.leaf < cells[node].size(); ++port.leaf) {
    if (!leaf(port).is_output) error = std::max(error, cell(port).measurement.error());
  }
  return error;
}

Port StepPair::target_port(Port golden_port) const {
  const size_t node = alignment.target_of[golden_port.node];
  if (node == kNone) return {};
  for (const size_t part : {node, alignment.last_part(0, node)}) {
    const auto found = std::ranges::find(cells[part], golden_port, &Cell::golden);
    if (found != cells[part].end()) return {part, static_cast<size_t>(found - cells[part].begin())};
  }
  return {};
}

bool StepPair::is_target_only(Port target_tensor) const {
  const Leaf* other = golden_leaf(target_tensor);
  return other == nullptr || other->tensor == nullptr;
}

bool StepPair::is_golden_only(Port golden_tensor) const {
  const Port other = target_port(golden_tensor);
  return !other || leaf(other).tensor == nullptr;
}

const Leaf* StepPair::golden_leaf(Port port) const {
  return cell(port).golden ? &golden[cell(port).golden] : nullptr;
}

}  // namespace tensorprobe
