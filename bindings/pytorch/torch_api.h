#pragma once

#include <nanobind/nanobind.h>

namespace tensorprobe::bindings {

// What this folder needs of PyTorch, as Python objects, so that nothing links to it. They come from
// pytorch/_bridge.py, which says what each is.
struct TorchApi {
  explicit TorchApi(nanobind::handle bridge) : owner(nanobind::borrow(bridge)) {}

  nanobind::object owner;
  nanobind::object tensor_type = owner.attr("tensor_type");
  nanobind::object parameter_type = owner.attr("parameter_type");
  nanobind::object data_ptr = owner.attr("data_ptr");
  nanobind::object strided = owner.attr("strided");
  nanobind::object leaf_node_type = owner.attr("leaf_node_type");
  nanobind::object custom_node_type = owner.attr("custom_node_type");

  nanobind::object torch_function_disabled = owner.attr("torch_function_disabled");
  nanobind::object frame_callback = owner.attr("frame_callback");
  nanobind::object is_jit_tracing = owner.attr("is_jit_tracing");
  nanobind::object compiler = owner.attr("compiler");
  nanobind::object dispatch_mode_count = owner.attr("dispatch_mode_count");
  nanobind::object call_module = owner.attr("call_module");
  nanobind::object add_parameter_hook = owner.attr("add_parameter_hook");
  nanobind::object is_grad_enabled = owner.attr("is_grad_enabled");
  nanobind::object any_autocast_enabled = owner.attr("any_autocast_enabled");
  nanobind::object autocast_text = owner.attr("autocast_text");
  nanobind::object next_node_number = owner.attr("next_node_number");
  nanobind::object backward_pass_id = owner.attr("backward_pass_id");
  nanobind::object after_backward_pass = owner.attr("after_backward_pass");

  nanobind::object resolve_operator = owner.attr("resolve_operator");
  nanobind::object syntax_opcodes = owner.attr("syntax_opcodes");
  nanobind::object describe = owner.attr("describe");
  nanobind::object unwrap = owner.attr("unwrap");
  nanobind::object window_of = owner.attr("window_of");
  nanobind::object shaped = owner.attr("shaped");
  nanobind::object added = owner.attr("added");
  nanobind::object device_queue = owner.attr("device_queue");
  bool host_is_device = owner.attr("host_is_device").is(Py_True);

  // A tensor's address as a Python int, or a null object if it has no storage.
  nanobind::object pointer_of(nanobind::handle tensor) const {
    PyObject* pointer = PyObject_CallOneArg(data_ptr.ptr(), tensor.ptr());
    if (pointer == nullptr) PyErr_Clear();
    return nanobind::steal(pointer);
  }
};

}  // namespace tensorprobe::bindings
