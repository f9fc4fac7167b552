// PyTorch, as the capture sees it.

#include <algorithm>
#include <array>
#include <cstring>

#include "../capture/framework.h"
#include "dlpack_view.h"
#include "node_freeing.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// A view of freed storage, such as a resharded parameter, has its offset for an address.
bool has_memory(nb::handle tensor, const std::byte* data, DType dtype, const Shape& shape) {
  static const Name storage_offset("storage_offset");
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 44;
  const auto address = reinterpret_cast<uintptr_t>(data);
  return address > kBeyondAnyOffset || element_count(shape) == 0 ||
         address > nb::cast<uintptr_t>(storage_offset.call(tensor)) * traits(dtype).size;
}

class Torch final : public Framework {
 public:
  explicit Torch(nb::handle given) : Framework(given) {}

  Seen see(nb::handle tensor) const override {
    static const Name flag("requires_grad");
    static const Name is_inference("is_inference");
    const bool requires_grad = flag.is_true_of(tensor);
    // Asking first is much faster than the exception.
    const bool has_version = requires_grad || is_inference.call(tensor).is(Py_False);
    return {nb::borrow(tensor), requires_grad, has_version ? version_of(tensor) : -1};
  }

  int64_t version_of(nb::handle tensor) const override {
    const nb::object number = version_name_.try_of(tensor);
    return number.is_valid() ? to_integer(number) : -1;
  }

  nb::object pointer_of(nb::handle tensor) const override {
    PyObject* pointer = PyObject_CallOneArg(data_ptr_.ptr(), tensor.ptr());
    if (pointer == nullptr) PyErr_Clear();
    return nb::steal(pointer);
  }

  std::optional<Layout> plain_layout(nb::handle tensor, TensorInfo& info) override {
    return host_is_device_ ? std::nullopt : plain_layout_on(DLTensor::kCpu, tensor, info);
  }

  std::optional<Layout> plain_gpu_layout(nb::handle tensor, TensorInfo& info) override {
    return plain_layout_on(host_is_device_ ? DLTensor::kCpu : DLTensor::kCuda, tensor, info);
  }

  std::optional<Layout> any_layout(nb::handle tensor, TensorInfo& info) override;

  std::optional<int> gpu_of(nb::handle tensor) const override {
    static const Name is_cuda("is_cuda");
    static const Name get_device("get_device");
    if (host_is_device_) return 0;
    if (!is_cuda.is_true_of(tensor)) return std::nullopt;
    return nb::cast<int>(get_device.call(tensor));
  }

  void for_each_member(nb::handle module, Members which,
                       const MemberVisitor& visit) const override {
    visit_members(member_names_[static_cast<size_t>(which)].of(module), visit);
  }

  nb::object hide() const override {
    static const Name enter("__enter__");
    nb::object guard = call(torch_function_disabled_);
    enter.call(guard);
    return guard;
  }

  void unhide(nb::handle guard) const override {
    static const Name exit("__exit__");
    exit.call(guard, nb::none(), nb::none(), nb::none());
  }

  bool is_traced() const override { return PyObject_IsTrue(call(frame_callback_).ptr()) == 1; }

  bool is_tracing() const override {
    return is_traced() || call(is_jit_tracing_).is(Py_True) || call(is_compiling_).is(Py_True);
  }

  std::string autocast() const override {
    return call(any_autocast_enabled_).is(Py_True) ? to_text(call(autocast_text_)) : "";
  }

  // A node keeps its Python object while that lives.
  GraphNode node(nb::object object) const override {
    const uintptr_t id = object.is_none() ? 0 : reinterpret_cast<uintptr_t>(object.ptr());
    return {std::move(object), id};
  }

  GraphNode node_of(nb::handle tensor) const override {
    static const Name grad_fn("grad_fn");
    return node(grad_fn.of(tensor));
  }

  size_t position_of(nb::handle tensor) const override {
    static const Name output_nr("output_nr");
    return nb::cast<size_t>(output_nr.of(tensor));
  }

  nb::object base_of(nb::handle tensor) const override { return base_name_.of(tensor); }

  // Each node that is looked at comes by here.
  uint64_t number_of(const GraphNode& node) const override {
    bound_depth_of_freeing(node.object);
    return nb::cast<uint64_t>(node_number_name_.call(node.object));
  }

  uint64_t next_node_number() const override { return nb::cast<uint64_t>(call(next_node_number_)); }

  std::optional<GraphLeaf> leaf_behind(const GraphNode& target, bool is_entry,
                                       std::span<const Seen> leaves) const override;

  bool is_custom(const GraphNode& node) const override {
    return PyObject_TypeCheck(node.object.ptr(),
                              reinterpret_cast<PyTypeObject*>(custom_node_type_.ptr()));
  }

  nb::object added(nb::handle total, nb::handle gradient) const override;

 private:
  std::optional<Layout> plain_layout_on(int32_t device_type, nb::handle tensor, TensorInfo& info);

  Name private_name(const char* key) const {
    return Name(nb::cast<const char*>(bridge.attr("private_names")[key]));
  }

  Name version_name_ = private_name("version");
  Name base_name_ = private_name("base");
  Name node_number_name_ = private_name("node_number");
  std::array<Name, 3> member_names_{private_name("parameters"), private_name("buffers"),
                                    private_name("modules")};
  nb::object data_ptr_ = bridge.attr("data_ptr");
  nb::object strided_ = bridge.attr("strided");
  nb::object leaf_node_type_ = bridge.attr("leaf_node_type");
  nb::object custom_node_type_ = bridge.attr("custom_node_type");
  nb::object torch_function_disabled_ = bridge.attr("torch_function_disabled");
  nb::object frame_callback_ = bridge.attr("frame_callback");
  nb::object is_jit_tracing_ = bridge.attr("is_jit_tracing");
  nb::object is_compiling_ = bridge.attr("is_compiling");
  nb::object dispatch_mode_count_ = bridge.attr("dispatch_mode_count");
  nb::object any_autocast_enabled_ = bridge.attr("any_autocast_enabled");
  nb::object autocast_text_ = bridge.attr("autocast_text");
  nb::object next_node_number_ = bridge.attr("next_node_number");
  nb::object added_ = bridge.attr("added");
  bool host_is_device_ = bridge.attr("host_is_device").is(Py_True);

  DLPackViewer viewer_{tensor_type};
  std::vector<std::pair<uint32_t, const KnownDType*>> dlpack_dtypes_;
};

std::optional<Layout> Torch::plain_layout_on(int32_t device_type, nb::handle tensor,
                                             TensorInfo& info) {
  static const Name is_neg("is_neg");
  static const Name is_conj("is_conj");
  const nb::handle kind = tensor.type();
  if (!kind.is(tensor_type) && !kind.is(parameter_type)) return std::nullopt;
  std::optional<Layout> layout;
  if (!viewer_.is_available()) {
    static const Name is_cpu("is_cpu");
    static const Name is_cuda("is_cuda");
    const Name& is_there = device_type == DLTensor::kCpu ? is_cpu : is_cuda;
    if (is_there.is_true_of(tensor)) layout = any_layout(tensor, info);
  } else if (const auto view = viewer_.view(tensor); view && view->device_type == device_type) {
    info.shape.assign(view->shape, view->shape + view->dimensions);
    info.strides.assign(view->strides, view->strides + view->dimensions);
    auto known = std::ranges::find_if(dlpack_dtypes_,
                                      [&](const auto& pair) { return pair.first == view->dtype; });
    const KnownDType* type = known != dlpack_dtypes_.end() ? known->second : &dtype_of(tensor);
    if (known == dlpack_dtypes_.end()) dlpack_dtypes_.emplace_back(view->dtype, type);
    const std::byte* data = static_cast<const std::byte*>(view->data) + view->byte_offset;
    if (type->dtype && has_memory(tensor, data, *type->dtype, info.shape)) layout = {type, data};
  }
  if (!layout || is_neg.call(tensor).is(Py_True)) return std::nullopt;
  const bool is_complex = traits(*layout->type->dtype).category == DTypeClass::kComplex;
  return is_complex && is_conj.call(tensor).is(Py_True) ? std::nullopt : layout;
}

std::optional<Layout> Torch::any_layout(nb::handle tensor, TensorInfo& info) {
  static const Name layout("layout");
  static const Name is_nested("is_nested");
  static const Name shape("shape");
  static const Name stride("stride");
  const KnownDType& type = dtype_of(tensor);
  if (!type.dtype || !layout.of(tensor).is(strided_) || is_nested.is_true_of(tensor))
    return std::nullopt;
  const nb::object pointer = pointer_of(tensor);
  if (!pointer.is_valid()) return std::nullopt;
  const auto* data = static_cast<const std::byte*>(PyLong_AsVoidPtr(pointer.ptr()));
  info.shape = to_shape(shape.of(tensor));
  info.strides = to_shape(stride.call(tensor));
  if (!has_memory(tensor, data, *type.dtype, info.shape)) return std::nullopt;
  return Layout{&type, data};
}

std::optional<GraphLeaf> Torch::leaf_behind(const GraphNode& target, bool is_entry,
                                            std::span<const Seen> /*leaves*/) const {
  static const Name next_functions("next_functions");
  static const Name variable("variable");
  static const Name dtype("dtype");
  // Autocast keeps a weight's cast for later calls, so that node sums all their gradients.
  const bool is_cast =
      !is_entry && std::strcmp(Py_TYPE(target.object.ptr())->tp_name, "ToCopyBackward0") == 0;
  const nb::object end = is_cast ? next_functions.of(target.object)[0][0] : target.object;
  if (!end.type().is(leaf_node_type_)) return std::nullopt;
  const nb::object tensor = variable.of(end);
  return GraphLeaf{tensor, is_cast ? dtype.of(tensor) : nb::object()};
}

// The result is our own copy: the engine may reuse a gradient's memory.
nb::object Torch::added(nb::handle total, nb::handle gradient) const {
  static const Name clone("clone");
  static const Name add("add_");
  static const Name is_sparse("is_sparse");
  const bool is_ordinary = gradient.type().is(tensor_type) && call(is_grad_enabled).is(Py_False) &&
                           to_integer(call(dispatch_mode_count_)) == 0;
  if (is_ordinary && total.is_none()) return clone.call(gradient);
  if (is_ordinary && total.type().is(tensor_type) && !is_sparse.is_true_of(total))
    return add.call(total, gradient);
  return added_(total, gradient);
}

}  // namespace

std::unique_ptr<Framework> make_pytorch(nb::handle bridge) {
  return std::make_unique<Torch>(bridge);
}

}  // namespace tensorprobe::bindings
