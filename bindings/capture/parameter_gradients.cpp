#include "parameter_gradients.h"

#include <algorithm>

#include "../python_calls.h"
#include "value_encoder.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

void ParameterGradients::follow(const KnownModulePtr& module) {
  static const Name requires_grad("requires_grad");
  static const Name numel("numel");
  constexpr int64_t kWorthAHook = 1 << 16;
  std::shared_ptr<Owner> owner;
  module->has_idle_parameters = false;
  session_.api.for_each_member(
      module->module, Members::kParameters, [&](const std::string& name, nb::handle tensor) {
        if (!requires_grad.is_true_of(tensor)) {
          module->has_idle_parameters = true;
          return;
        }
        if (!owner) {
          std::shared_ptr<Owner>& known = by_module_[{module->module.ptr(), module->path}];
          if (!known) known = owners_.emplace_back(std::make_shared<Owner>(Owner{this, module}));
          owner = known;
        }
        if (std::ranges::count(owner->followed, name) > 0) return;
        const auto add_hook = [&](bool is_after_accumulation) {
          const nb::object hook = nb::cast(Hook{owner, name, is_after_accumulation});
          const nb::object remove =
              session_.api.add_parameter_hook(tensor, hook, is_after_accumulation);
          if (!remove.is_none()) removers_.push_back(remove);
          return !remove.is_none();
        };
        if (!add_hook(false)) {
          module->has_idle_parameters = true;
          return;
        }
        owner->followed.push_back(name);
        // FSDP2 differentiates a stand-in, and calls only this hook, with the reduced shard. For
        // other parameters it saves reading the gradient again for the optimizer.
        const bool is_plain = tensor.type().is(session_.api.parameter_type);
        if (!is_plain || to_integer(numel.call(tensor)) >= kWorthAHook) add_hook(true);
      });
}

void ParameterGradients::Hook::operator()(nb::handle argument) const {
  static const Name grad("grad");
  const std::shared_ptr<Owner> alive = owner.lock();
  if (!alive || argument.is_none()) return;
  ParameterGradients& self = *alive->gradients;
  if (self.session_.is_traced()) return;
  const bool was_hooked = std::ranges::count(alive->hooked, name) > 0;
  if (!is_after_accumulation && !was_hooked) alive->hooked.push_back(name);
  if (is_after_accumulation && was_hooked) {
    return self.session_.guarded([&] { self.session_.reader.note_heir(grad.of(argument)); });
  }
  self.session_.guarded([&] {
    self.add(alive, name, is_after_accumulation ? grad.of(argument) : nb::borrow(argument));
  });
}

void ParameterGradients::add(const std::shared_ptr<Owner>& owner, const std::string& name,
                             nb::handle gradient) {
  if (owner->record &&
      std::ranges::count(owner->record->record.parameters, name, &Value::Member::key) > 0) {
    close(*owner);
  }
  if (!owner->record) {
    const KnownModule& module = *owner->module;
    owner->record = session_.begin(RecordKind::kParameterGradients, module.class_name, "",
                                   module.path, module.is_forced);
    // Some of the module's parameters may get no gradient in this pass.
    if (owner->followed.size() > 1 && session_.backward_pass() >= 0) {
      session_.api.after_backward_pass(nb::cpp_function([weak = std::weak_ptr(owner)] {
        if (const auto alive = weak.lock()) alive->gradients->close(*alive);
      }));
    }
  }
  const CallPtr record = owner->record;
  Value value = ValueEncoder(session_, *record, Role::kResult).encode(gradient, name);
  if (owner->record != record) return;  // Another thread has closed it.
  record->record.parameters.push_back({name, Value{Value::List{std::move(value)}}});
  if (record->record.parameters.size() == owner->followed.size()) close(*owner);
}

void ParameterGradients::close(Owner& owner) {
  if (const CallPtr record = std::exchange(owner.record, nullptr))
    session_.recorder.finish(*record);
}

void ParameterGradients::flush() {
  for (const auto& owner : owners_) close(*owner);
}

void ParameterGradients::forget() {
  for (const nb::object& remove : std::exchange(removers_, {})) {
    if (!nb::steal(PyObject_CallNoArgs(remove.ptr())).is_valid()) PyErr_Clear();
  }
  owners_.clear();
  by_module_.clear();
}

}  // namespace tensorprobe::bindings
