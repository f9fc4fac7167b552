#include "tensorprobe/recording/graph_dump/kernel_trace.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/recording/graph_dump/operand_roles.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::graph_dump {
namespace {

using enum IrOperand::Kind;

// The same for a tensor and for its reshaping. 0 where it has no figures.
uint64_t content_of(const TensorInfo& info) {
  if (!info.max || !info.min) return 0;
  uint64_t hash =
      mixed(std::hash<std::string>()(info.dtype), static_cast<uint64_t>(element_count(info.shape)));
  const auto mix = [&](double figure) { hash = mixed(hash, std::bit_cast<uint64_t>(figure)); };
  for (const auto* figure : {&info.max, &info.min, &info.mean})
    mix(to_double(figure->value_or(0.0)));
  std::ranges::for_each(info.sketch, mix);
  std::ranges::for_each(info.positions, mix);
  return hash;
}

// Two tensors of all ones, or of nothing but NaN, need not be the same tensor.
bool is_distinctive(const TensorInfo& info) {
  return info.max && info.min &&
         (to_double(*info.max) != to_double(*info.min) || element_count(info.shape) == 1);
}

bool is_trained(std::string_view parameter, const TensorInfo& info) {
  const std::optional<DType> dtype = parse_dtype(info.dtype);
  const std::string_view last = parameter.substr(parameter.rfind('.') + 1);
  return dtype && !traits(*dtype).is_exact() && !info.shape.empty() &&
         !last.starts_with("moving_") && !last.starts_with("running_");
}

void put(Value::List& list, int64_t slot, Value value) {
  const auto index = static_cast<size_t>(slot);
  if (list.size() <= index) list.resize(index + 1);
  list[index] = std::move(value);
}

Value tensor_value(TensorInfo info) {
  info.type = "mindspore.Tensor";
  return {std::make_shared<const TensorInfo>(std::move(info))};
}

class RecordMaker {
 public:
  explicit RecordMaker(Trace& trace) : trace_(trace) {}

  void add(const Launch& launch) {
    const Scope scope = scope_of(launch);
    Record record{.phase = scope.phase, .op = "mindspore.ops." + launch.op};
    record.stack = add_stack(launch);
    if (!make_update(launch, record)) {
      record.module = module_of(launch, scope);
      name(record, "Kernel." + launch.op, scope.phase == Phase::kBackward);
      add_inputs(launch, record);
      add_outputs(launch, record);
    }
    trace_.records.push_back(std::move(record));
  }

 private:
  struct Made {
    std::string slot;
    uint64_t content;
  };

  void name(Record& record, const std::string& subject, bool is_backward) {
    const std::string stem = name_stem(record.kind, subject);
    record.name =
        record_name(record.kind, stem, counters_[is_backward ? 1 : 0][stem]++, is_backward);
  }

  // Its outermost frame is the node in the IR, under the name that the kernel's files have.
  int add_stack(const Launch& launch) {
    if (launch.graph == nullptr) return -1;
    Frames& frames = trace_.stacks.emplace_back();
    const IrNode& ir = launch.graph->ir.nodes[launch.node];
    std::transform(ir.frames.rbegin(), ir.frames.rend(), std::back_inserter(frames), frame_text);
    // Beside the framework's own frames it would be taken for the user's line.
    if (frames.empty() || !std::ranges::all_of(frames, is_framework))
      frames.push_back(frame_text({launch.graph->ir.path.string(), ir.line, launch.name, ir.op}));
    return static_cast<int>(trace_.stacks.size() - 1);
  }

  // A compiled function's kernels have no scopes, but their parameters have names.
  static std::string module_of(const Launch& launch, const Scope& scope) {
    if (scope.phase == Phase::kOptimizer) return {};
    std::string path = module_path(scope.cells);
    if (launch.graph == nullptr || scope.phase != Phase::kForward) return path;
    const bool has_own_scope = !graph_dump::scope_of(launch.name).cells.empty();
    for (const Origin& input : launch.graph->nodes[launch.node].inputs) {
      const std::string& parameter = input.operand.text;
      const size_t dot = parameter.rfind('.');
      if (!has_own_scope && input.operand.kind == kParameter && dot != std::string::npos &&
          parameter.starts_with(path)) {
        return parameter.substr(0, dot);
      }
    }
    return path;
  }

  TensorInfo linked_input(const Launch& launch, int64_t slot) {
    TensorInfo info = launch.inputs.at(slot);
    const Origin* origin = origin_of(launch, slot);
    const uint64_t content = content_of(info);
    if (origin != nullptr && origin->operand.kind == kParameter) {
      info.parameter = origin->operand.text;
      info.requires_grad = is_trained(info.parameter, info);
      parameters_[info.parameter] = info;
      if (is_distinctive(info)) parameter_names_[content] = info.parameter;
      return info;
    }
    if (origin != nullptr && origin->operand.kind == kConstant) return info;
    if (origin != nullptr && origin->operand.kind == kNode) {
      const auto made =
          made_.find({launch.graph, origin->operand.node, origin->output.value_or(0)});
      if (made != made_.end() && made->second.content == content) info.producer = made->second.slot;
    }
    // It comes from another graph, or through a node that was not launched.
    if (info.producer.empty() && is_distinctive(info)) {
      if (const auto made = by_content_.find(content); made != by_content_.end()) {
        info.producer = made->second;
      } else if (const auto known = parameter_names_.find(content);
                 known != parameter_names_.end()) {
        info.parameter = known->second;
        info.requires_grad = is_trained(info.parameter, info);
      }
    }
    if (origin == nullptr && info.producer.empty() && is_trained({}, info))
      info.requires_grad = true;  // It may be a weight.
    return info;
  }

  void add_inputs(const Launch& launch, Record& record) {
    record.has_inputs = !launch.inputs.empty();
    for (const auto& input : launch.inputs) {
      const int64_t slot = input.first;
      if (is_written(launch, slot) || is_scratch(launch, false, slot)) continue;
      std::optional<Value> argument = as_argument(launch, slot);
      put(record.args, slot,
          argument ? std::move(*argument) : tensor_value(linked_input(launch, slot)));
    }
  }

  void add_result(const TensorInfo& info, int64_t slot, Record& record) {
    if (is_distinctive(info))
      by_content_[content_of(info)] = slot_name(record.name, fmt::format("output.{}", slot));
    put(record.outputs, slot, tensor_value(info));
  }

  void add_outputs(const Launch& launch, Record& record) {
    for (const auto& [slot, info] : launch.outputs) {
      if (is_scratch(launch, true, slot)) continue;
      add_result(info, slot, record);
      made_[{launch.graph, launch.node, slot}] = {
          slot_name(record.name, fmt::format("output.{}", slot)), content_of(info)};
    }
    for (const auto& [slot, info] : launch.inputs) {
      if (!is_written(launch, slot)) continue;
      TensorInfo written = info;
      const Origin* origin = origin_of(launch, slot);
      if (origin != nullptr && origin->operand.kind == kParameter)
        written.parameter = origin->operand.text;
      add_result(written, std::ssize(record.outputs), record);
      ++record.written;
    }
    record.has_outputs = !record.outputs.empty();
  }

  // An optimizer's kernel, where the parameter was seen before it. Only sketches show its change.
  bool make_update(const Launch& launch, Record& record) {
    const Origin* target = origin_of(launch, 0);
    if (record.phase != Phase::kOptimizer || target == nullptr || !launch.inputs.contains(0) ||
        !is_written(launch, 0) || launch.op.starts_with("Assign")) {
      return false;
    }
    const auto before = parameters_.find(target->operand.text);
    TensorInfo after = launch.inputs.at(0);
    const auto gradient = std::ranges::find_if(launch.inputs, [&](const auto& input) {
      return input.second.shape == after.shape && input.second.unread.empty() &&
             !is_written(launch, input.first);
    });
    if (before == parameters_.end() || gradient == launch.inputs.end() || after.sketch.empty() ||
        after.sketch.size() != before->second.sketch.size()) {
      return false;
    }
    record.kind = RecordKind::kUpdate;
    after.parameter = before->first;
    name(record, after.parameter, false);
    record.module = parse_name(record.name).path;
    for (size_t bucket = 0; bucket < after.sketch.size(); ++bucket)
      record.update.push_back(after.sketch[bucket] - before->second.sketch[bucket]);
    record.args = {tensor_value(before->second)};
    before->second = after;
    record.args.push_back(tensor_value(linked_input(launch, gradient->first)));
    add_options(launch, record);
    record.outputs = {tensor_value(std::move(after))};
    return true;
  }

  void add_options(const Launch& launch, Record& record) {
    for (const auto& [slot, info] : launch.inputs) {
      const Origin* origin = origin_of(launch, slot);
      if (origin == nullptr || !info.shape.empty() || !info.max) continue;
      std::string key = fmt::format("input_{}", slot);
      if (origin->operand.kind == kParameter)
        key = origin->operand.text == "learning_rate" ? "lr" : origin->operand.text;
      record.kwargs.push_back({key, origin->operand.kind == kNode
                                        ? tensor_value(linked_input(launch, slot))
                                        : as_argument(info)});
    }
  }

  Trace& trace_;
  std::array<std::unordered_map<std::string, int64_t>, 2> counters_;
  std::map<std::tuple<const KernelGraph*, size_t, int64_t>, Made> made_;
  std::unordered_map<uint64_t, std::string> by_content_;
  std::unordered_map<std::string, TensorInfo> parameters_;  // As each was last read.
  std::unordered_map<uint64_t, std::string> parameter_names_;
};

}  // namespace

Trace read_kernel_trace(const Location& location) {
  Launches launches = read_launches(location.kernel_folders);
  const Path& folder = location.kernel_folders.front();
  if (launches.list.empty()) {
    fail("{}", launches.problems.empty() ? folder.string() + ": it holds no kernel"
                                         : launches.problems.front());
  }
  Trace trace{folder, launches.files.empty() ? "statistics" : "tensor", "L2", "mindspore"};
  trace.is_of_kernels = true;
  trace.is_ours = std::ranges::any_of(launches.list,
                                      [](const Launch& launch) { return launch.graph != nullptr; });
  trace.hashes_raw_bits = true;
  RecordMaker maker(trace);
  for (const Launch& launch : launches.list) maker.add(launch);
  trace.links.resize(trace.records.size());
  trace.tensor_files = std::move(launches.files);
  trace.problems = std::move(launches.problems);
  return trace;
}

}  // namespace tensorprobe::graph_dump
