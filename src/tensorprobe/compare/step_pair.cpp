#include "tensorprobe/compare/step_pair.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/tensor/pt_file.h"

namespace tensorprobe {
namespace {

// Reads each pair of tensor files once, however many records link to it.
class FileComparisons {
 public:
  struct Job {
    Path target;
    Path golden;
    const TensorInfo* target_info;
    const TensorInfo* golden_info;
    std::shared_ptr<const Difference> difference;
    std::string problem;
  };

  size_t add(const StepPair& pair, const TensorInfo& target, const TensorInfo& golden) {
    Job job{{}, {}, &target, &golden};
    try {
      job.target = pair.target.trace().tensor_path(target);
      job.golden = pair.golden.trace().tensor_path(golden);
    } catch (const Error& error) {
      job.problem = error.what();
    }
    struct stat t {};
    struct stat g {};
    if (job.problem.empty() && stat(job.target.c_str(), &t) == 0 &&
        stat(job.golden.c_str(), &g) == 0) {
      const auto [entry, is_new] =
          by_inodes_.try_emplace({t.st_dev, t.st_ino, g.st_dev, g.st_ino}, jobs_.size());
      if (!is_new) return entry->second;
    }
    jobs_.push_back(std::move(job));
    return jobs_.size() - 1;
  }

  const std::vector<Job>& run(const StepPair::Progress& progress) {
    std::atomic<size_t> done = 0;
    parallel_for(jobs_.size(), available_cores(), [&](size_t index) {
      Job& job = jobs_[index];
      try {
        if (job.problem.empty()) compare_files(job);
      } catch (const Error& error) {
        job.problem = error.what();
      }
      progress(static_cast<double>(++done) / static_cast<double>(jobs_.size()));
    });
    return jobs_;
  }

 private:
  static View checked_view(const PtFile& file, const Path& path, const TensorInfo& info) {
    View view = file.view();
    const std::optional<DType> dtype = parse_dtype(info.dtype);
    if (dtype == DType::kHiFloat8 && view.dtype == DType::kUInt8) view.dtype = *dtype;
    if (view.shape != info.shape || dtype != view.dtype) {
      fail("{}: holds {} {}, but its record says {} {}", path.string(), traits(view.dtype).name,
           shape_text(view.shape), info.dtype, shape_text(info.shape));
    }
    return view;
  }

  static void compare_files(Job& job) {
    const PtFile target_file(job.target);
    const PtFile golden_file(job.golden);
    const View target = checked_view(target_file, job.target, *job.target_info);
    const View golden = checked_view(golden_file, job.golden, *job.golden_info);
    const auto is_complex = [](const View& view) {
      return traits(view.dtype).category == DTypeClass::kComplex;
    };
    if (is_complex(target) != is_complex(golden)) return;
    job.difference = std::make_shared<Difference>(difference(target, golden));
  }

  std::vector<Job> jobs_;
  std::map<std::array<uint64_t, 4>, size_t> by_inodes_;
};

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

// The slot that a leaf has in the golden run.
std::string_view wanted_label(const StepPair& pair, Port port, bool by_forward) {
  const Node& other = *pair.golden_node(port.node);
  if (port.leaf < 2 && has_swapped_operands(pair.target[port.node], other)) {
    return other.leaves[1 - port.leaf].slot;
  }
  const Port forward = by_forward ? differentiated(pair.target, port) : Port{};
  const Leaf* paired = forward ? pair.golden_leaf(forward) : nullptr;
  return paired != nullptr ? paired->slot : label(pair.target, port, by_forward);
}

size_t counterpart(const StepPair& pair, Port port) {
  const size_t other = pair.alignment.golden_of[port.node];
  const size_t count = pair.golden[other].leaves.size();
  const bool by_forward = pair.target[port.node].forward != kNone &&
                          pair.golden[other].forward != kNone && pair.target.trace().is_ours &&
                          pair.golden.trace().is_ours;
  const std::string_view wanted = wanted_label(pair, port, by_forward);
  if (pair.target[port.node].record->kind == RecordKind::kBuffers) {
    // Their slots are paths, which a wrapper changes.
    const auto path = [](const Renaming& renaming, std::string_view slot) {
      return renaming(slot.substr(slot.find('.') + 1));
    };
    const std::string name = path(pair.alignment.target_paths, wanted);
    for (size_t offset = 0; offset < count; ++offset) {
      const Port candidate{other, (port.leaf + offset) % count};
      if (path(pair.alignment.golden_paths, pair.golden[candidate].slot) == name)
        return candidate.leaf;
    }
    return kNone;
  }
  for (size_t offset = 0; offset < count; ++offset) {
    const Port candidate{other, (port.leaf + offset) % count};
    if (pair.golden[candidate].is_output == pair.leaf(port).is_output &&
        label(pair.golden, candidate, by_forward) == wanted) {
      return candidate.leaf;
    }
  }
  return kNone;
}

void compare_arguments(const Leaf& target, const Leaf& golden, Cell& cell) {
  // As text, so that NaN equals NaN.
  cell.measurement.is_identical = *target.argument == *golden.argument ||
                                  compact_json(*target.argument) == compact_json(*golden.argument);
  cell.measurement.differs =
      !cell.measurement.is_identical && (*target.argument)["type"].text() != "torch.device";
  cell.outcome = Outcome::kPass;
}

// msprobe lists the gradients of a call's last autograd node, and of a module's positional inputs.
bool is_listed_differently(const StepPair& pair, const Node& node, const Leaf& leaf) {
  return pair.target.trace().is_ours != pair.golden.trace().is_ours && node.record->is_gradient &&
         (leaf.is_output || leaf.slot != "input.0");
}

}  // namespace

StepPair::StepPair(Trace target_trace, Trace golden_trace, const Location& place,
                   const Progress& progress)
    : step(place.step),
      rank(place.rank),
      target(std::move(target_trace)),
      golden(std::move(golden_trace)),
      alignment(align(target, golden)),
      cells(target.size()) {
  FileComparisons files;
  std::vector<std::pair<Port, size_t>> tensor_pairs;  // With the number of the job, if any.
  for (size_t index = 0; index < target.size(); ++index) {
    const Node& node = target[index];
    cells[index].resize(node.leaves.size());
    const Node* other = golden_node(index);
    for (Port port{index, 0}; other != nullptr && port.leaf < node.leaves.size(); ++port.leaf) {
      if (is_listed_differently(*this, node, leaf(port))) continue;
      cell(port).golden_leaf = counterpart(*this, port);
      if (golden_leaf(port) == nullptr) continue;
      const TensorInfo* t = leaf(port).tensor;
      const TensorInfo* g = golden_leaf(port)->tensor;
      if (t == nullptr && g == nullptr)
        compare_arguments(leaf(port), *golden_leaf(port), cell(port));
      if (t == nullptr || g == nullptr) continue;
      cell(port).outcome = Outcome::kUnchecked;
      const bool has_files =
          t->data_name.ends_with(".pt") && g->data_name.ends_with(".pt") && t->shape == g->shape;
      tensor_pairs.emplace_back(port, has_files ? files.add(*this, *t, *g) : kNone);
    }
  }

  const auto& jobs = files.run(progress);
  for (const auto& job : jobs) {
    if (!job.problem.empty()) unreadable_files.push_back(job.problem);
  }
  for (const auto& [port, job] : tensor_pairs) {
    cell(port).measurement = measure(*leaf(port).tensor, *golden_leaf(port)->tensor,
                                     job == kNone ? nullptr : jobs[job].difference);
  }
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

Port StepPair::golden_port(Port target_port) const {
  const size_t index = cell(target_port).golden_leaf;
  return index == kNone ? Port{} : Port{alignment.golden_of[target_port.node], index};
}

Port StepPair::target_port(Port golden_port) const {
  const size_t node = alignment.target_of[golden_port.node];
  if (node == kNone) return {};
  const auto found = std::ranges::find(cells[node], golden_port.leaf, &Cell::golden_leaf);
  return found == cells[node].end() ? Port{}
                                    : Port{node, static_cast<size_t>(found - cells[node].begin())};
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
  const size_t index = cell(port).golden_leaf;
  return index == kNone ? nullptr : &golden_node(port.node)->leaves[index];
}

}  // namespace tensorprobe
