#include "tensorprobe/capture/recorder.h"

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

Phase phase_of(const CallSite& site) {
  if (site.kind == RecordKind::kUpdate) return Phase::kOptimizer;
  if (site.in_backward || site.kind == RecordKind::kParameterGradients) return Phase::kBackward;
  return site.kind == RecordKind::kInputs ? Phase::kInput : Phase::kForward;
}

// Only a forward pass turns gradients on within a backward pass, unless that builds a graph itself.
bool is_recomputation(const CallSite& site, const Call* parent) {
  if (!site.in_backward) return false;
  if (parent != nullptr && parent->record.is_recompute) return true;
  return site.grad_enabled && (!site.creates_graph || site.kind == RecordKind::kModule);
}

}  // namespace

Recorder::Recorder(ConfigSource source) : source_(std::move(source)), config_(source_.config()) {
  make_folders(config_.dump_path);
  for (const std::string& warning : config_.warnings) warn(warning);
  if (config_.is_online) output_.send_to(config_.checker);
}

bool Recorder::selects_step() {
  if (source_.refresh()) {
    config_is_stale_ = true;
    config_.dump_enable = source_.config().dump_enable;
    for (const std::string& warning : source_.config().warnings) warn(warning);
  }
  if (!step_opened_ && std::exchange(config_is_stale_, false)) config_ = source_.config();
  silence_.note_step(step_);
  return config_.dump_enable != false && config_.steps.contains(step_) &&
         (step_opened_ || !check_.ends_recording());
}

bool Recorder::start(const Run& run) {
  if (!selects_step()) return false;
  silence_.note_rank(run.rank, run.world_size);
  if (!step_opened_ && !config_.ranks.contains(run.rank)) return false;
  threads_ = run.threads;
  has_cells_ = run.framework == "mindspore";
  token_range_ = run.token_range;
  token_ = -1;
  request_rows_.reset();
  if (!config_.request_id.empty()) {
    if (run.scheduled_tokens) {
      request_rows_ = rows_of_request(*run.scheduled_tokens, config_.request_id);
    }
    silence_.note_request(run.scheduled_tokens.has_value(), request_rows_.has_value());
    if (run.scheduled_tokens && !request_rows_) return false;
  }
  if (!std::exchange(step_opened_, true)) {
    std::optional<uint64_t> share = config_.disk_budget;
    if (share)
      *share /= std::max<uint64_t>(1, config_.ranks.count_below(run.world_size.value_or(1)));
    split_.begin_step(config_, run.rank, run.world_size);
    output_.open(config_.dump_path, step_, run.rank, header(run), share);
    check_.begin_step(step_, run.rank);
    if (Outbox* outbox = output_.outbox()) outbox->begin_step(step_, run.rank, run.settings);
  }
  check_.use_flag(run.overflow_flag);
  return output_.is_open();
}

Json::Object Recorder::header(const Run& run) const {
  const bool may_save =
      !config_.is_online &&
      (config_.task == Task::kTensor || !config_.tensor_list.empty() || config_.has_live_check());
  const bool is_checked_otherwise = config_.is_online || config_.task == Task::kFreeBenchmark;
  Json::Object settings = run.settings.members();
  if (split_.is_on()) settings.emplace_back("parallel", split_.description());
  Json::Object own{{"format", kFormatVersion},
                   {"version", TENSORPROBE_VERSION},
                   {"framework_version", run.framework_version},
                   {"step", step_},
                   {"rank", run.rank},
                   {"world_size", run.world_size ? Json(*run.world_size) : Json()},
                   {"gradient_order", "inputs"},
                   {"settings", std::move(settings)}};
  if (!config_.extra_info) own.emplace_back("extra_info", false);
  return {{"task", task_name(is_checked_otherwise ? Task::kStatistics : config_.task)},
          {"level", level_name(config_.level)},
          {"framework", run.framework},
          {"dump_data_dir", may_save ? Json(kTensorFolder) : Json()},
          {std::string(kOwnKey), std::move(own)}};
}

void Recorder::stop() {
  check_.pause();
  output_.publish();
}

void Recorder::go_to_step(int64_t step) {
  end_step(true);
  step_ = step;
}

void Recorder::move_to(const Path& dump_path) {
  end_step(true);
  source_.set_dump_path(dump_path);
  config_.dump_path = source_.config().dump_path;
}

void Recorder::close(bool finished) {
  end_step(finished);
  if (finished) silence_.note_exit();
  check_.sum_up();
  if (Outbox* outbox = output_.outbox()) outbox->close(finished);
}

void Recorder::abandon() {
  output_.abandon();
  check_.abandon();
  end_step(false);
  silence_.forget_steps();
}

void Recorder::end_step(bool finished) {
  if (!std::exchange(step_opened_, false)) return;
  queue_.end_step();
  const int64_t unwritten = check_.end_step();
  if (finished && output_.is_open()) {
    std::vector<std::string_view> stems;
    stems.reserve(counters_.size());
    for (const auto& [stem, count] : counters_) stems.push_back(stem);
    std::vector<std::string> unmatched = selection_->unmatched(stems);
    for (std::string& sentence : split_.unmatched()) unmatched.push_back(std::move(sentence));
    silence_.note_step_end(step_, output_.record_count() + unwritten, unmatched,
                           token_range_ && token_ < token_range_->first);
  }
  if (Outbox* outbox = output_.outbox()) outbox->end_step();
  output_.close(finished);
  counters_.clear();
  selection_.emplace(config_);
  ++epoch_;
}

bool Recorder::is_in_token_range() const {
  return !token_range_ || (token_range_->first <= token_ && token_ <= token_range_->second);
}

std::vector<Cut> Recorder::cut(TensorInfo& info) const {
  std::vector<Cut> cuts;
  if (!request_rows_ && config_.slices.empty()) return cuts;
  const Json::Array whole(info.shape.begin(), info.shape.end());
  // A weight may have as many rows as the batch has tokens, by chance.
  if (request_rows_ && info.parameter.empty()) add_cuts({&*request_rows_, 1}, info.shape, cuts);
  add_cuts(config_.slices, info.shape, cuts);
  if (cuts.empty()) return cuts;
  Json::Object form = info.form.members();
  form.emplace_back("cut_from", whole);
  info.form = std::move(form);
  info.placement.reset();
  return cuts;
}

CallPtr Recorder::begin(const CallSite& site, const CallPtr& parent) {
  auto call = std::make_shared<Call>();
  const bool is_call = site.kind == RecordKind::kCall;
  const bool has_path = !is_call && site.kind != RecordKind::kUpdate;
  call->parent = parent;
  call->epoch = epoch_;
  call->is_forced = site.is_forced;
  call->stem = name_stem(site.kind, site.subject, has_path ? site.path : "");
  const bool of_parameters = site.kind == RecordKind::kParameterGradients;
  if (has_cells_ && (of_parameters || site.kind == RecordKind::kModule)) {
    call->stem.replace(0, call->stem.find('.'), "Cell");
  }
  call->index =
      of_parameters ? counters_[call->stem + ".parameters_grad"]++ : counters_[call->stem]++;

  Record& record = call->record;
  record.name = record_name(site.kind, call->stem, call->index, false);
  record.kind = site.kind;
  record.phase = phase_of(site);
  record.op = site.op;
  record.module = is_call && parent ? parent->record.module : site.path;
  record.autocast = site.autocast;
  record.grad_enabled = site.grad_enabled;
  record.is_recompute = is_recomputation(site, parent.get());
  if (parent) parent->has_children = true;
  link_to_parent(*call, site.in_backward);
  selection_->enter(*call);
  if (check_.is_on()) check_.enter(*call);
  return call;
}

CallPtr Recorder::begin_gradient(const CallPtr& forward) {
  auto call = std::make_shared<Call>();
  call->parent = forward->parent;
  call->epoch = forward->epoch;
  call->is_forced = forward->is_forced;
  call->stem = forward->stem;
  call->index = forward->index;
  call->has_children = forward->has_children;
  call->input_shards = forward->input_shards;
  call->output_shards = forward->output_shards;

  Record& record = call->record;
  record.is_gradient = true;
  if (!is_current(*call)) return call;
  // A second pass through the same graph needs a name of its own.
  if (std::exchange(forward->has_gradient, true)) call->index = counters_[call->stem]++;
  record.kind = forward->record.kind;
  record.name = record_name(record.kind, call->stem, call->index, true);
  record.phase = Phase::kBackward;
  record.op = forward->record.op;
  record.module = forward->record.module;
  record.forward = forward->record.name;
  link_to_parent(*call, true);
  selection_->enter(*call);
  if (check_.is_on()) {
    call->forward_stack = forward->record.stack;
    check_.enter(*call);
  }
  return call;
}

// construct.json links records to modules, and at level L2 to the calls around them.
void Recorder::link_to_parent(Call& call, bool in_backward) const {
  const RecordKind kind = config_.level == Level::kL2 ? RecordKind::kCall : RecordKind::kModule;
  const Call* scope = call.parent.get();
  while (scope != nullptr && scope->record.kind != kind) scope = scope->parent.get();
  if (scope == nullptr) return;
  // Code that runs inside a backward function belongs to the module's backward record.
  const bool is_inside_gradient = call.record.is_gradient || scope->record.is_gradient ||
                                  (in_backward && scope->record.phase != Phase::kBackward);
  call.record.parent =
      is_inside_gradient ? record_name(kind, scope->stem, scope->index, true) : scope->record.name;
}

bool Recorder::wants_values(const Call& call, Role role) const {
  const Record& record = call.record;
  return wants(call) && config_.task != Task::kStructure &&
         (role == Role::kInput ? record.has_inputs : record.has_outputs);
}

bool Recorder::wants_bytes(const Call& call) const {
  return call.saves_tensors || config_.summary_mode != SummaryMode::kStatistics;
}

void Recorder::add_tensor(const Call& call, std::string_view slot, Role role, TensorSource& source,
                          ReadingPtr expected) {
  const std::shared_ptr<TensorInfo>& info = source.info;
  if (!source.reading) source.reading = reading_for(*info);
  Reading& reading = *source.reading;
  const bool needs_name = call.saves_tensors || role != Role::kInput || expected;
  std::string name = needs_name ? slot_name(call.record.name, slot) : "";
  if (call.saves_tensors) reading.saves.push_back({info, name});
  const bool is_on_host = source.data != nullptr || element_count(info->shape) == 0;
  if (is_on_host && (!reading.is_done || call.saves_tensors)) {
    read(reading, {source.data, *source.dtype, info->shape, info->strides});
  }

  // The result of a module was made by something inside it, if that was recorded.
  const bool is_call = call.record.kind == RecordKind::kCall;
  const bool passes_on = call.has_children || (!is_call && role == Role::kResult);
  queue_.add({.info = info,
              .reading = source.reading,
              .expected = std::move(expected),
              .dtype = *source.dtype,
              .place = source.place,
              .looks_for_producer = role == Role::kInput || passes_on,
              .name = std::move(name),
              .is_output = role != Role::kInput,
              .yields_to_producer = !is_call && config_.records_calls(),
              .is_written = role == Role::kWritten});
}

void Recorder::read(Reading& reading, const View& values) {
  const bool needs_crc = config_.summary_mode == SummaryMode::kCrc || !reading.saves.empty();
  if (!reading.summary || (needs_crc && !reading.summary->crc)) {
    reading.complete(
        reading.summarize(values, {.checksum = needs_crc,
                                   .threads = threads_,
                                   .xor_sum = config_.summary_mode == SummaryMode::kXor}));
  }
  for (const auto& [info, name] : std::exchange(reading.saves, {})) {
    if (reading.summary->count > 0) {
      info->data_name = output_.add_tensor(name, values, *reading.summary);
    }
  }
}

void Recorder::finish(Call& call, Finality finality) {
  if (finality == Finality::kFinal && is_current(call)) selection_->leave(call);
  if (wants(call)) {
    const bool is_judged = call.is_checked && finality == Finality::kFinal;
    if (is_judged) {
      check_.leave(call);
    } else if (config_.task == Task::kOverflowCheck) {
      return;  // It writes only what it catches.
    }
    queue_.add({call.shared_from_this(), &call.record}, finality, is_judged ? &call : nullptr);
  } else if (finality == Finality::kFinal) {
    call.record.drop_values();  // The handle lives as long as the autograd graph does.
  }
}

}  // namespace tensorprobe
