#pragma once

#include <string_view>
#include <vector>

#include "tensorprobe/compare/mappings.h"
#include "tensorprobe/noise/operator_family.h"
#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

inline constexpr size_t kNone = static_cast<size_t>(-1);

// A leaf of a node.
struct Port {
  size_t node = kNone;
  size_t leaf = kNone;

  explicit operator bool() const { return node != kNone; }
  auto operator<=>(const Port&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Node {
  const Record* record;
  const SourceLine* source;  // Never null.
  // The operator, class or parameter in the record's name, in the common vocabulary.
  std::string_view subject;
  std::string_view operation;  // The same for all spellings of an operator.
  Family family;
  std::vector<Leaf> leaves;
  std::vector<Port> producers;  // For each leaf. A producer is always an earlier node.
  size_t module;                // Its number among the graph's modules.
  size_t forward = kNone;       // For a gradient record.
  bool has_children = false;
  bool is_mindspore = false;

  std::string_view recorded_subject() const;  // As the user knows it.

  bool is_outside_modules() const {
    return record->kind == RecordKind::kCall && record->parent.empty() && record->module.empty();
  }
};

// A trace with its dataflow resolved. Nodes are in the order of the records.
class Graph {
 public:
  // With mappings, the subjects are those of the golden run.
  explicit Graph(Trace trace, const Mappings* mappings = nullptr);
  Graph(Graph&&) = default;  // The nodes point to nothing that moves.

  const Trace& trace() const { return trace_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& operator[](size_t index) const { return nodes_[index]; }
  const Leaf& operator[](Port port) const { return nodes_[port.node].leaves[port.leaf]; }
  const std::vector<std::string_view>& modules() const { return modules_; }  // Each path once.
  size_t size() const { return nodes_.size(); }
  bool is_mindspore() const { return trace_.framework == "mindspore"; }

 private:
  struct Subject {
    std::string name;
    std::string operation;
    Family family;
  };

  const Subject& subject_of(const Record& record, const Mappings* mappings);

  Trace trace_;
  std::vector<SourceLine> sources_;
  std::map<std::string_view, Subject> subjects_;
  std::vector<std::string_view> modules_;
  std::vector<Node> nodes_;
};

// The floating-point inputs of a node, as leaf numbers.
std::vector<size_t> float_inputs(const Node& node);

// The first tensor among a node's outputs, or kNone.
size_t first_result(const Node& node);

// For a leaf of a gradient record: the leaf of the forward record that it is the gradient of.
// Nothing where that is not known.
Port differentiated(const Graph& graph, Port gradient);

// Whether a path is that of the module, or of one within it.
bool is_inside(std::string_view path, std::string_view module);

bool is_parameter_gradient(const Node& node, const Leaf& leaf);

// Whether a call's input in msprobe's dump, which does not name parameters, seems to be one.
bool is_unnamed_weight(const Graph& graph, Port input);

// The model's name for the parameter that a leaf is, or is the gradient of. Empty for other leaves.
std::string parameter_name(const Node& node, const Leaf& leaf);

}  // namespace tensorprobe
