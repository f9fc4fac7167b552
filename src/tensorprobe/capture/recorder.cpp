#include "tensorprobe/capture/recorder.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return name.find(pattern) != std::string::npos;
  });
}

Phase phase_of(const CallSite& site) {
  if (site.kind == RecordKind::kUpdate) return Phase::kOptimizer;
  if (site.in_backward || site.kind == RecordKind::kParameterGradients) return Phase::kBackward;
  return site.kind == RecordKind::kInputs ? Phase::kInput : Phase::kForward;
}

// construct.json links records to modules only.
const Call* enclosing_module(const Call& call) {
  const Call* scope = call.parent.get();
  while (scope != nullptr && scope->record.kind != RecordKind::kModule) scope = scope->parent.get();
  return scope;
}

void describe_values(const Summary& summary, DType dtype, TensorInfo& info) {
  if (summary.count > 0) {
    info.max = summary.max;
    info.min = summary.min;
    info.mean = summary.mean;
    // In msprobe's format the norm of a 0-d tensor keeps its sign.
    const bool is_signed = info.shape.empty() && traits(dtype).category != DTypeClass::kComplex;
    info.norm = is_signed ? summary.mean : summary.norm;
  }
  info.nan_count = summary.nan_count;
  info.inf_count = summary.inf_count;
  info.masked_count = summary.masked_count;
  info.sketch.assign(summary.sketch.begin(), summary.sketch.end());
  if (summary.nan_count + summary.inf_count + summary.masked_count > 0) {
    info.positions.assign(summary.positions.begin(), summary.positions.end());
    info.kept_norm = summary.kept_norm;
  }
}

std::vector<double> sketch_of_change(const Record& record) {
  if (record.args.empty() || record.outputs.empty()) return {};
  const auto* before = std::get_if<Value::Tensor>(&record.args.front().content);
  const auto* after = std::get_if<Value::Tensor>(&record.outputs.front().content);
  if (before == nullptr || after == nullptr || (*before)->sketch.empty()) return {};
  std::vector<double> change = (*after)->sketch;
  std::ranges::transform(change, (*before)->sketch, change.begin(), std::minus<>());
  return change;
}

}  // namespace

Recorder::Recorder(Config config) : config_(std::move(config)) {
  make_folders(config_.dump_path);
  for (const std::string& warning : config_.warnings) warn(warning);
}

bool Recorder::start(const Run& run) {
  if (!step_opened_ && config_.steps.contains(step_) && config_.ranks.contains(run.rank)) {
    step_opened_ = true;
    output_.open(config_.dump_path, step_, run.rank, header(run));
  }
  threads_ = run.threads;
  return output_.is_open();
}

Json::Object Recorder::header(const Run& run) const {
  const bool may_save = config_.task == "tensor" || !config_.tensor_list.empty();
  return {{"task", config_.task},
          {"level", config_.level},
          {"framework", run.framework},
          {"dump_data_dir", may_save ? Json(kTensorFolder) : Json()},
          {std::string(kOwnKey), Json::Object{{"format", kFormatVersion},
                                              {"version", TENSORPROBE_VERSION},
                                              {"framework_version", run.framework_version},
                                              {"step", step_},
                                              {"rank", run.rank},
                                              {"world_size", run.world_size},
                                              {"gradient_order", "inputs"},
                                              {"settings", run.settings}}}};
}

void Recorder::stop() { output_.publish(); }

void Recorder::next_step() {
  close(true);
  ++step_;
  step_opened_ = false;
}

void Recorder::close(bool finished) {
  output_.close(finished);
  counters_.clear();
  producers_.clear();
}

void Recorder::abandon() {
  output_ = {};
  step_opened_ = false;
  close(false);
}

int Recorder::add_stack(const Frames& frames) {
  stacks_.push_back(compact_json(Json::Array(frames.begin(), frames.end())));
  return static_cast<int>(stacks_.size()) - 1;
}

CallPtr Recorder::begin(const CallSite& site, const CallPtr& parent) {
  auto call = std::make_shared<Call>();
  const bool is_call = site.kind == RecordKind::kCall;
  const bool has_path = !is_call && site.kind != RecordKind::kUpdate;
  call->parent = parent;
  call->step = step_;
  call->stem = name_stem(site.kind, site.subject, has_path ? site.path : "");
  const bool of_parameters = site.kind == RecordKind::kParameterGradients;
  call->index = counters_[of_parameters ? call->stem + ".parameters_grad" : call->stem]++;

  Record& record = call->record;
  record.name = record_name(site.kind, call->stem, call->index, false);
  record.kind = site.kind;
  record.phase = phase_of(site);
  record.op = site.op;
  record.module = is_call && parent ? parent->record.module : site.path;
  record.autocast = site.autocast;
  record.grad_enabled = site.grad_enabled;
  record.is_recompute = site.in_backward && site.grad_enabled;
  if (parent) parent->has_children = true;
  if (const Call* scope = enclosing_module(*call)) {
    // Code that runs inside a backward function belongs to the module's backward record.
    const bool is_inside_gradient = site.in_backward && scope->record.phase != Phase::kBackward;
    record.parent = record_name(RecordKind::kModule, scope->stem, scope->index, is_inside_gradient);
  }
  select(*call);
  return call;
}

CallPtr Recorder::begin_gradient(const CallPtr& forward) {
  auto call = std::make_shared<Call>();
  call->parent = forward->parent;
  call->step = forward->step;
  call->stem = forward->stem;
  // A second pass through the same graph needs a name of its own.
  call->index =
      std::exchange(forward->has_gradient, true) ? counters_[call->stem]++ : forward->index;
  call->has_children = forward->has_children;

  Record& record = call->record;
  record.kind = forward->record.kind;
  record.name = record_name(record.kind, call->stem, call->index, true);
  record.is_gradient = true;
  record.phase = Phase::kBackward;
  record.op = forward->record.op;
  record.module = forward->record.module;
  record.forward = forward->record.name;
  if (const Call* scope = enclosing_module(*call)) {
    record.parent = record_name(RecordKind::kModule, scope->stem, scope->index, true);
  }
  select(*call);
  return call;
}

void Recorder::select(Call& call) const {
  const Record& record = call.record;
  const bool is_listed = config_.list.empty() || matches_any(config_.list, record.name) ||
                         (call.parent && call.parent->selects_children);
  const bool is_of_module =
      record.kind == RecordKind::kModule || record.kind == RecordKind::kParameterGradients;
  const bool is_at_level = record.kind == RecordKind::kCall
                               ? config_.records_calls()
                               : !is_of_module || config_.records_modules();
  call.is_selected = is_listed && is_at_level;
  call.selects_children = is_listed && config_.level == "mix";
  call.saves_tensors = config_.task == "tensor" || matches_any(config_.tensor_list, record.name);
}

bool Recorder::wants(const Call& call) const {
  return call.is_selected && call.step == step_ && output_.is_open();
}

Value Recorder::tensor(const Call& call, const std::string& slot, Role role, TensorSource source) {
  auto info = std::make_shared<TensorInfo>(std::move(source.info));
  if (!source.values) return {info};
  const View& view = *source.values;
  const Summary summary = summarize(view, {.checksum = config_.checksums || call.saves_tensors,
                                           .threads = threads_,
                                           .placement = info->placement});
  describe_values(summary, view.dtype, *info);
  if (config_.checksums) info->checksum = fmt::format("{:08x}", summary.crc.value_or(0));
  const std::string name = call.record.name + "." + slot;
  if (call.saves_tensors && summary.count > 0) {
    info->data_name = output_.add_tensor(name, view, summary);
  }

  // The result of a module was made by something inside it, if that was recorded.
  const auto identity = TensorIdentity::of(source.address, info->strides, view, summary);
  const bool is_call = call.record.kind == RecordKind::kCall;
  const bool passes_on = call.has_children || (!is_call && role == Role::kResult);
  if (role == Role::kInput || passes_on) info->producer = producers_.find(identity);
  if (role != Role::kInput && (is_call || info->producer.empty() || !config_.records_calls())) {
    producers_.add(identity, name, role == Role::kWritten);
  }
  return {info};
}

void Recorder::finish(Call& call) {
  Record& record = call.record;
  if (wants(call)) {
    if (record.kind == RecordKind::kUpdate) record.update = sketch_of_change(record);
    const std::string_view frames =
        record.stack < 0 ? std::string_view() : stacks_[static_cast<size_t>(record.stack)];
    output_.add_record(record, frames);
  }
  // The handle lives as long as the autograd graph does.
  record.args = record.outputs = {};
  record.kwargs = record.parameters = {};
}

void Recorder::add_gap(const std::string& message, std::string_view detail) {
  output_.add_gap(message, detail);
}

}  // namespace tensorprobe
