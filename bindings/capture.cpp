// The recorder as framework adapters see it. The GIL keeps their calls one at a time.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "areas.h"
#include "python_json.h"
#include "python_text.h"
#include "stack_table.h"
#include "value_encoder.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

struct CallHandle {
  CallPtr call;
};

class PythonRecorder : public Recorder {
 public:
  PythonRecorder(const std::optional<Path>& config_file, nb::handle arguments, nb::handle framework)
      : Recorder(load_config(config_file, to_json(arguments))),
        reader_(framework),
        describe_(framework.attr("describe")),
        stacks_(framework.attr("own_paths")) {}

  CallHandle begin_call(RecordKind kind, std::string_view subject, std::string_view op,
                        std::string_view path, const CallHandle* parent, std::string_view autocast,
                        bool grad_enabled, bool in_backward) {
    CallPtr call = begin({kind, subject, op, path, autocast, grad_enabled, in_backward},
                         parent != nullptr ? parent->call : nullptr);
    if (kind != RecordKind::kParameterGradients && wants(*call)) {
      call->record.stack = stacks_.current(*this);
    }
    return {call};
  }

  nb::list add_inputs(const CallHandle& handle, const nb::tuple& args, const nb::dict& kwargs) {
    ValueEncoder encoder = encoder_for(handle, Role::kInput);
    handle.call->record.args = encoder.encode_items(args, "input.");
    handle.call->record.kwargs = encoder.encode_members(kwargs, "kwargs.");
    return encoder.tensors();
  }

  void add_parameters(const CallHandle& handle, const nb::dict& parameters) {
    handle.call->record.parameters =
        encoder_for(handle, Role::kInput).encode_members(parameters, "parameters.");
  }

  nb::list add_outputs(const CallHandle& handle, const nb::tuple& results,
                       const nb::list& written) {
    Record& record = handle.call->record;
    ValueEncoder encoder = encoder_for(handle, Role::kResult, written);
    record.outputs = encoder.encode_items(results, "output.");
    for (const nb::handle tensor : written) {
      if (holds(encoder.tensors(), tensor)) continue;
      const std::string slot = "output." + std::to_string(record.outputs.size());
      record.outputs.push_back(encoder.encode(tensor, slot));
      ++record.written;
    }
    return encoder.tensors();
  }

  CallHandle begin_gradient_of(const CallHandle& forward, size_t incoming, size_t outgoing) {
    CallPtr call = begin_gradient(forward.call);
    call->record.args.resize(incoming);
    call->record.outputs.resize(outgoing);
    return {call};
  }

  void set_gradient(const CallHandle& handle, bool is_outgoing, size_t index, nb::handle gradient) {
    const std::string slot = (is_outgoing ? "output." : "input.") + std::to_string(index);
    Value value =
        encoder_for(handle, is_outgoing ? Role::kResult : Role::kInput).encode(gradient, slot);
    Record& record = handle.call->record;
    Value::List& list = is_outgoing ? record.outputs : record.args;
    if (list.size() <= index) list.resize(index + 1);
    list[index] = std::move(value);
  }

  void add_parameter_gradient(const CallHandle& handle, const std::string& name,
                              nb::handle gradient) {
    Value value = encoder_for(handle, Role::kResult).encode(gradient, name);
    handle.call->record.parameters.push_back({name, Value{Value::List{std::move(value)}}});
  }

  TensorReader& reader() { return reader_; }

 private:
  ValueEncoder encoder_for(const CallHandle& handle, Role role, nb::handle written = {}) {
    return {*this, reader_, describe_, *handle.call, role, written};
  }

  TensorReader reader_;
  nb::object describe_;
  StackTable stacks_;
};

}  // namespace

void bind_capture(nb::module_& module) {
  nb::enum_<RecordKind>(module, "Kind")
      .value("CALL", RecordKind::kCall)
      .value("MODULE", RecordKind::kModule)
      .value("PARAMETER_GRADIENTS", RecordKind::kParameterGradients)
      .value("UPDATE", RecordKind::kUpdate)
      .value("INPUTS", RecordKind::kInputs)
      .value("OUTPUTS", RecordKind::kOutputs)
      .value("BUFFERS", RecordKind::kBuffers);

  const nb::class_<CallHandle> call_type(module, "Call");

  using Self = PythonRecorder;
  nb::class_<Self>(module, "Recorder")
      .def(nb::init<const std::optional<Path>&, nb::handle, nb::handle>(), "config_file"_a.none(),
           "arguments"_a, "framework"_a)
      .def_prop_ro("records_calls", [](const Self& self) { return self.config().records_calls(); })
      .def_prop_ro("records_modules",
                   [](const Self& self) { return self.config().records_modules(); })
      .def(
          "start",
          [](Self& self, const std::string& framework, const std::string& version, int64_t rank,
             int64_t world_size, int threads, nb::handle settings) {
            return self.start({framework, version, rank, world_size, threads, to_json(settings)});
          },
          "framework"_a, "version"_a, "rank"_a, "world_size"_a, "threads"_a, "settings"_a)
      .def("stop", &Self::stop)
      .def("next_step", &Self::next_step)
      .def("close", &Self::close, "finished"_a)
      .def("abandon", &Self::abandon)
      .def("name_tensor", [](Self& self, nb::handle tensor,
                             const std::string& name) { self.reader().name(tensor, name); })
      .def("forget_names", [](Self& self) { self.reader().forget_names(); })
      .def("begin", &Self::begin_call, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg())
      .def("add_inputs", &Self::add_inputs)
      .def("add_parameters", &Self::add_parameters)
      .def("add_outputs", &Self::add_outputs)
      .def("begin_gradient", &Self::begin_gradient_of)
      .def("set_gradient", &Self::set_gradient)
      .def("add_parameter_gradient", &Self::add_parameter_gradient)
      .def(
          "finish",
          [](Self& self, const CallHandle& handle, const std::string& raised) {
            handle.call->record.raised = raised;
            self.finish(*handle.call);
          },
          "call"_a, "raised"_a = "")
      .def("add_gap", [](Self& self, nb::handle message, nb::handle detail) {
        self.add_gap(to_text(message), to_text(detail));
      });

  module.def("warn", [](nb::handle message) { warn(to_text(message)); });
}

}  // namespace tensorprobe::bindings
