#include "session.h"

#include "../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

Session::Session(ConfigSource source, nb::handle bridge)
    : Watch(bridge), recorder(std::move(source)), stacks_(bridge.attr("own_paths")) {}

void Session::note_gap(const std::string& cause, const std::string& detail) {
  recorder.output().add_gap("could not record a call: " + cause, detail);
}

bool Session::is_quiet() {
  const void*& quiet_frame = this_thread().quiet_frame;
  if (quiet_frame == nullptr) return false;
  bool is_beneath = false;
  for_each_frame([&](PyFrameObject* frame) {
    is_beneath = frame == quiet_frame;
    return !is_beneath;
  });
  if (!is_beneath) quiet_frame = nullptr;
  return is_beneath;
}

std::optional<bool> Session::swap_creates_graph(std::optional<bool> value) {
  const std::optional<bool> before = std::exchange(this_thread().creates_graph, value);
  if (value.value_or(false)) ++threads_creating_graphs_;
  if (before.value_or(false)) --threads_creating_graphs_;
  return before;
}

bool Session::is_watching() {
  return is_on && recorder.is_in_token_range() && !is_quiet() && !is_tracing();
}

CallPtr Session::begin(RecordKind kind, std::string_view subject, std::string_view op,
                       std::string_view path, bool is_forced) {
  const std::string autocast = api.autocast();
  const ThreadState& thread = this_thread();
  const bool is_free = kind == RecordKind::kParameterGradients || kind == RecordKind::kSaved;
  const bool creates_graph = thread.creates_graph.value_or(threads_creating_graphs_ > 0);
  CallPtr made =
      recorder.begin({kind, subject, op, path, autocast, call(api.is_grad_enabled).is(Py_True),
                      backward_pass() >= 0, creates_graph, is_forced},
                     is_free ? nullptr : thread.scope);
  if (!is_free && recorder.config().extra_info && recorder.wants(*made)) {
    made->record.stack = stacks_.current(recorder.output());
  }
  return made;
}

CallPtr Session::begin_gradient(const CallPtr& forward, size_t incoming, size_t outgoing) {
  CallPtr made = recorder.begin_gradient(forward);
  made->record.args.resize(incoming);
  made->record.outputs.resize(outgoing);
  return made;
}

void Session::set_gradient(Call& call, bool is_outgoing, size_t index, nb::handle gradient) {
  const Role role = is_outgoing ? Role::kResult : Role::kInput;
  if (!recorder.wants_values(call, role) || !api.is_tensor(gradient)) return;
  const std::vector<ShardPtr>& shards = is_outgoing ? call.input_shards : call.output_shards;
  if (index < shards.size() && shards[index]) reader.shards().set(gradient, shards[index]);
  const std::string slot = (is_outgoing ? "output." : "input.") + std::to_string(index);
  Value value = reader.record(call, slot, role, api.see(gradient));
  Value::List& list = is_outgoing ? call.record.outputs : call.record.args;
  if (list.size() <= index) list.resize(index + 1);
  list[index] = std::move(value);
}

}  // namespace tensorprobe::bindings
