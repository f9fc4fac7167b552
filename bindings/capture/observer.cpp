#include "observer.h"

#include <algorithm>
#include <array>

#include "../python_calls.h"
#include "value_encoder.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// Sets a variable until the end of the block.
template <typename T>
class Assigned {
 public:
  Assigned(T& variable, T value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Assigned(const Assigned&) = delete;
  Assigned& operator=(const Assigned&) = delete;
  ~Assigned() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

// Where MindSpore lacks a kernel that works in place, it returns a new tensor.
bool has_made_copy(const Framework& api, nb::handle input, nb::handle result) {
  if (api.counts_writes || !api.is_tensor(result) || result.is(input)) return false;
  const nb::object before = api.pointer_of(input);
  const nb::object after = api.pointer_of(result);
  return before.is_valid() && after.is_valid() && !before.equal(after);
}

std::vector<nb::object> changed_inputs(const Framework& api, const Entry& entry,
                                       nb::handle result) {
  std::vector<nb::object> written = changed_among(api, entry.inputs);
  if (written.empty() && entry.op && entry.op->writes_first && !entry.inputs.empty() &&
      !has_made_copy(api, entry.inputs.front().tensor, result)) {
    written.push_back(entry.inputs.front().tensor);
  }
  return written;
}

// A custom operator may fill `out` and move no version counter, as FSDP2's do in PyTorch 2.6.
std::optional<std::vector<nb::object>> filled_unseen(const Framework& api, const Entry& entry,
                                                     nb::handle kwargs, nb::handle result) {
  if (!api.counts_writes || !result.is_none() || kwargs.is_none()) return std::nullopt;
  const nb::handle out = PyDict_GetItemString(kwargs.ptr(), "out");
  if (!out.is_valid() || !changed_among(api, entry.inputs).empty()) return std::nullopt;
  const bool is_list = PyList_Check(out.ptr()) || PyTuple_Check(out.ptr());
  const nb::object items = is_list ? nb::borrow(out) : nb::make_tuple(out);
  std::vector<nb::object> filled;
  for (const nb::handle item : items) {
    if (api.is_tensor(item)) filled.push_back(nb::borrow(item));
  }
  return filled;
}

// As far as its name and its switches tell. The live check notices if that was wrong.
bool spares_inputs(const Operator& op, nb::handle kwargs) {
  if (op.writes_first || op.has_insides || op.is_collective || op.hazard != Hazard::kNone) {
    return false;
  }
  return kwargs.is_none() ||
         std::ranges::none_of(std::array{"out", "inplace", "max_norm"}, [&](auto key) {
           PyObject* value = PyDict_GetItemString(kwargs.ptr(), key);
           return value != nullptr && value != Py_None && value != Py_False;
         });
}

nb::object as_results(nb::handle result, bool has_written) {
  const bool is_tuple = PyTuple_CheckExact(result.ptr()) ||
                        (PyTuple_Check(result.ptr()) &&
                         (nb::hasattr(result, "_fields") || nb::hasattr(result, "n_fields")));
  if (is_tuple) return nb::borrow(result);
  return result.is_none() && has_written ? nb::tuple() : nb::make_tuple(result);
}

nb::object with_first(nb::handle first, nb::handle rest) {
  const Py_ssize_t count = PyTuple_GET_SIZE(rest.ptr());
  nb::object all = checked(PyTuple_New(count + 1));
  PyTuple_SET_ITEM(all.ptr(), 0, first.inc_ref().ptr());
  for (Py_ssize_t at = 0; at < count; ++at) {
    PyTuple_SET_ITEM(all.ptr(), at + 1, Py_NewRef(PyTuple_GET_ITEM(rest.ptr(), at)));
  }
  return all;
}

// The innermost module that this thread is in, if its parameters may have been swapped.
const KnownModule*& swapping_module() {
  thread_local const KnownModule* module = nullptr;
  return module;
}

}  // namespace

nb::object Observer::call_function(nb::handle function, nb::handle args, nb::handle kwargs) {
  if (!is_on) return call(function, args, kwargs);
  OperatorPtr op;
  try {
    op = operators_.find(function);
  } catch (...) {
    note_failure();
    return call(function, args, kwargs);
  }
  return call_operator(op, function, args, kwargs);
}

nb::object Observer::call_operator(const OperatorPtr& op, nb::handle function, nb::handle args,
                                   nb::handle kwargs) {
  if (op->hazard == Hazard::kLends && PyTuple_GET_SIZE(args.ptr()) > 0) {
    guarded([&] { reader.lend(PyTuple_GET_ITEM(args.ptr(), 0)); });
  }

  std::optional<Entry> entry;
  if (!op->subject.empty() && records_calls()) {
    if (op->is_collective && has_shards()) {
      guarded([&] { shard_flow_.enter_collective(*op, args, kwargs); });
    }
    if (op->is_collective && !run_collective.is_none())
      return run_collective(*op, function, args, kwargs);
    entry = enter(op, args, kwargs, true);
  }
  const bool is_listed = entry && (entry->call->is_selected || entry->call->wants_gradient);
  nb::object result =
      !entry ? call(function, args, kwargs)
      : is_listed && !run_listed.is_none()
          ? run_listed(nb::cast(&*entry, nb::rv_policy::reference), function, args, kwargs)
          : run(*entry, function, args, kwargs);
  // A write that gets no record may have gone through an alias with a counter of its own.
  const bool is_read = entry && recorder.wants_values(*entry->call, Role::kResult);
  if (op->hazard == Hazard::kWrites || (op->writes_first && !is_read)) {
    reader.cache().note_unknown_write();
  }
  if (entry && has_shards()) guarded([&] { shard_flow_.leave_call(*op, args, kwargs, result); });
  if (entry) leave(*entry, result, filled_unseen(api, *entry, kwargs, result));
  return result;
}

nb::object Observer::on_module(nb::handle module, nb::handle args, nb::handle kwargs) {
  if (is_tracing()) return call(api.call_module, with_first(module, args), kwargs);
  if (!before_module.is_none()) call(nb::object(before_module));
  const bool is_outermost = this_thread().module_depth == 0 && !is_quiet();
  return is_outermost ? run_outermost(module, args, kwargs) : call_module(module, args, kwargs);
}

nb::object Observer::call_module(nb::handle module, nb::handle args, nb::handle kwargs) {
  ThreadState& thread = this_thread();
  const Assigned depth(thread.module_depth, thread.module_depth + 1);
  const nb::handle function = api.call_module;
  const nb::object all_args = with_first(module, args);
  KnownModulePtr known = is_on ? models.find(module) : nullptr;
  if (is_on && !known && thread.scope) {
    // It may have been put into a model since recording began.
    guarded([&] { follow_parameters(models.search_for(module)); });
    known = models.find(module);
  }
  if (!known) return call(function, all_args, kwargs);
  if (known->is_root && !thread.scope && backward_pass() < 0 && !is_quiet()) recorder.begin_token();

  std::optional<Entry> entry;
  if (recorder.is_in_token_range() && !is_quiet())
    guarded([&] { entry = enter_module(*known, args, kwargs); });
  if (!entry) return call(function, all_args, kwargs);
  const Assigned<const KnownModule*> swapper(swapping_module(),
                                             known->has_stand_ins ? known.get() : nullptr);
  nb::object result = run(*entry, function, all_args, kwargs);
  if (known->hint || has_shards()) {
    guarded([&] { shard_flow_.leave_module(*known, args, kwargs, result); });
  }
  leave(*entry, result);
  if (known->has_idle_parameters) guarded([&] { parameter_gradients.follow(known); });
  if (known->is_root && !recorder.config().records_modules()) {
    guarded([&] { note_root(RecordKind::kOutputs, *known, nb::make_tuple(result), nb::none()); });
  }
  return result;
}

void Observer::follow_parameters(const std::vector<KnownModulePtr>& modules) {
  for (const KnownModulePtr& module : modules) {
    if (module->hint) shard_flow_.place_parameters(*module);
  }
  if (!recorder.config().records_modules()) return;
  for (const KnownModulePtr& module : modules) parameter_gradients.follow(module);
}

Entry Observer::enter_module(const KnownModule& module, nb::handle args, nb::handle kwargs) {
  if (module.hint) shard_flow_.enter_module(module, args, kwargs);
  // A module's record follows its contents, but a step that dies still needs its inputs.
  if (module.is_root) note_root(RecordKind::kInputs, module, args, kwargs);
  Entry entry = take_inputs(begin(RecordKind::kModule, module.class_name, module.qualified,
                                  module.path, module.is_forced),
                            args, kwargs, true);
  if (!recorder.wants_values(*entry.call, Role::kInput)) return entry;
  ValueEncoder encoder(*this, *entry.call, Role::kInput);
  api.for_each_member(module.module, Members::kParameters,
                      [&](const std::string& name, nb::handle tensor) {
                        entry.call->record.parameters.push_back(
                            {name, encoder.encode(tensor, "parameters." + name)});
                      });
  return entry;
}

void Observer::note_root(RecordKind kind, const KnownModule& module, nb::handle args,
                         nb::handle kwargs) {
  const CallPtr made = begin(kind, module.class_name, module.qualified, module.path);
  // A model's inputs are often buffers that code outside the framework fills anew.
  reader.reuses_readings = kind != RecordKind::kInputs;
  guarded([&] { add_inputs(*this, *made, args, kwargs); });
  reader.reuses_readings = true;
  recorder.finish(*made);
}

std::optional<Entry> Observer::enter(const OperatorPtr& op, nb::handle args, nb::handle kwargs,
                                     bool follows_gradients, bool is_forced) {
  std::optional<Entry> entry;
  guarded([&] {
    if (const KnownModule* module = swapping_module()) models.name_parameters(*module);
    CallPtr made = begin(RecordKind::kCall, op->subject, op->qualified, {}, is_forced);
    made->is_collective = op->is_collective;
    if (made->holds_values) made->spares_inputs = spares_inputs(*op, kwargs);
    entry = take_inputs(std::move(made), args, kwargs, follows_gradients);
    entry->op = op;
    if (op->attributes.is_valid()) add_keywords(*this, *entry->call, op->attributes);
  });
  return entry;
}

Entry Observer::take_inputs(CallPtr made, nb::handle args, nb::handle kwargs,
                            bool follows_gradients) {
  Entry entry{std::move(made)};
  Call& own = *entry.call;
  if (!own.is_selected && !own.wants_gradient) return entry;
  entry.inputs = add_inputs(*this, own, args, kwargs);
  if (own.wants_gradient && has_shards()) {
    shard_flow_.note_for_gradients(entry.inputs, own.input_shards);
  }
  if (follows_gradients && own.wants_gradient && own.record.grad_enabled) {
    entry.origins.emplace(api, entry.inputs);
  }
  return entry;
}

nb::object Observer::run(const Entry& entry, nb::handle function, nb::handle args,
                         nb::handle kwargs) {
  const Assigned scope(this_thread().scope, entry.call);
  try {
    return call(function, args, kwargs);
  } catch (const nb::python_error& error) {
    entry.call->record.raised = to_text(error.type().attr("__name__"));
    recorder.finish(*entry.call);
    throw;
  }
}

void Observer::leave(Entry& entry, nb::handle result,
                     const std::optional<std::vector<nb::object>>& written) {
  if (!entry.call->is_selected && !entry.call->wants_gradient) return recorder.finish(*entry.call);
  guarded([&] {
    take_outputs(entry, result, written ? *written : changed_inputs(api, entry, result));
  });
}

void Observer::take_outputs(Entry& entry, nb::handle result, std::span<const nb::object> written) {
  if (entry.op && entry.op->returns_scratch && PyTuple_Check(result.ptr())) {
    result = PyTuple_GET_ITEM(result.ptr(), 0);
  }
  const std::vector<Seen> outputs =
      add_outputs(*this, *entry.call, as_results(result, !written.empty()), written);
  if (entry.call->wants_gradient && has_shards()) {
    // What happened inside may have shown an input to be a shard.
    shard_flow_.note_for_gradients(entry.inputs, entry.call->input_shards);
    shard_flow_.note_for_gradients(outputs, entry.call->output_shards);
  }
  const bool is_leaf_call = entry.op && !entry.op->has_insides;
  // A switch or a query of the framework's, such as set_grad_enabled.
  if (is_leaf_call && entry.inputs.empty() && outputs.empty() && !entry.op->is_collective) return;
  recorder.finish(*entry.call);
  if (!entry.origins) return;
  gradients_->follow(entry.call, entry.origins->connect(entry.inputs, outputs, written),
                     is_leaf_call);
}

}  // namespace tensorprobe::bindings
