// MindSpore in PyNative mode, as the capture sees it.

#include <algorithm>
#include <array>

#include "../capture/framework.h"
#include "hiding.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

class MindSpore final : public Framework {
 public:
  explicit MindSpore(nb::handle given) : Framework(given) {}

  Seen see(nb::handle tensor) const override {
    return {nb::borrow(tensor), requires_grad_name_.is_true_of(tensor), 0};
  }

  int64_t version_of(nb::handle /*tensor*/) const override { return 0; }

  // It waits until the values are there.
  nb::object pointer_of(nb::handle tensor) const override {
    static const Name initializer("init");
    // Asking would give memory to a tensor that is still to be initialised, and draw its values.
    if (!initializer.of(tensor).is_none()) return {};
    PyObject* pointer = PyObject_CallOneArg(data_ptr_.ptr(), tensor.ptr());
    if (pointer == nullptr) PyErr_Clear();
    return nb::steal(pointer);
  }

  std::optional<Layout> plain_layout(nb::handle tensor, TensorInfo& info) override {
    const nb::object device = checked(PyObject_CallOneArg(device_.ptr(), tensor.ptr()));
    if (host_is_device_ || PyUnicode_CompareWithASCIIString(device.ptr(), "CPU") != 0) {
      return std::nullopt;
    }
    return any_layout(tensor, info);
  }

  std::optional<Layout> any_layout(nb::handle tensor, TensorInfo& info) override {
    const nb::object pointer = pointer_of(tensor);
    const KnownDType& type = dtype_of(tensor);
    if (!type.dtype || !pointer.is_valid()) return std::nullopt;
    const auto* data = static_cast<const std::byte*>(PyLong_AsVoidPtr(pointer.ptr()));
    info.shape = to_shape(shape_name_.of(tensor));
    info.strides = to_shape(checked(PyObject_CallOneArg(stride_.ptr(), tensor.ptr())));
    const bool has_memory = data != nullptr || element_count(info.shape) == 0;
    if (!has_memory || info.strides.size() != info.shape.size()) return std::nullopt;
    return Layout{&type, data};
  }

  void for_each_member(nb::handle module, Members which,
                       const MemberVisitor& visit) const override {
    const nb::object members =
        nb::getattr(module, members_[static_cast<size_t>(which)], nb::none());
    if (members.is_none()) return;
    visit_members(members, [&](const std::string& key, nb::handle member) {
      // A Cell that keeps a tuple of its descendants' parameters lists them under their paths.
      if (which != Members::kParameters || key.find('.') == std::string::npos) visit(key, member);
    });
  }

  nb::object hide() const override {
    ++hiding_depth();
    return {};
  }
  void unhide(nb::handle /*guard*/) const override { --hiding_depth(); }
  bool is_tracing() const override { return hiding_depth() > 0; }
  bool is_traced() const override { return false; }
  std::string autocast() const override { return to_text(call(autocast_text_)); }

  GraphNode node(nb::object object) const override {
    if (object.is_none()) return {};
    const auto id = nb::cast<uintptr_t>(checked(PyObject_CallOneArg(node_id_.ptr(), object.ptr())));
    return {std::move(object), id};
  }

  GraphNode node_of(nb::handle tensor) const override {
    if (!shows_graph_) return {};
    GraphNode found = node(node_name_.of(tensor));
    const uint64_t number = found.id == 0 ? UINT64_MAX : number_of(found);
    if (number != UINT64_MAX) next_number_ = std::max(next_number_, number + 1);
    return found;
  }

  size_t position_of(nb::handle tensor) const override {
    return nb::cast<size_t>(position_name_.of(tensor));
  }

  nb::object base_of(nb::handle /*tensor*/) const override { return nb::none(); }

  uint64_t number_of(const GraphNode& node) const override {
    return nb::cast<uint64_t>(node_number_name_.call(node.object));
  }

  // MindSpore does not tell. This is past all nodes seen so far, those of a call's inputs too.
  uint64_t next_node_number() const override { return next_number_; }

  // A leaf gets its node when it is first used.
  std::optional<GraphLeaf> leaf_behind(const GraphNode& target, bool /*is_entry*/,
                                       std::span<const Seen> leaves) const override {
    for (const Seen& leaf : leaves) {
      if (node_of(leaf.tensor).id == target.id) return GraphLeaf{leaf.tensor};
    }
    return std::nullopt;
  }

  bool is_custom(const GraphNode& /*node*/) const override { return false; }

  nb::object aligned(uint64_t number, nb::handle gradients) const override {
    return nb::len(compiled_nodes_) == 0 ? nb::borrow(gradients) : aligned_(number, gradients);
  }

  nb::object added(nb::handle total, nb::handle gradient) const override {
    return added_(total, gradient);
  }

 private:
  Name private_name(const char* key) const {
    return Name(nb::cast<const char*>(bridge.attr("private_names")[key]));
  }

  Name requires_grad_name_ = private_name("requires_grad");
  Name shape_name_ = private_name("shape");
  Name node_name_ = private_name("node");
  Name position_name_ = private_name("position");
  Name node_number_name_ = private_name("node_number");
  nb::object data_ptr_ = bridge.attr("data_ptr");
  nb::object stride_ = bridge.attr("stride");
  nb::object device_ = bridge.attr("device");
  bool host_is_device_ = bridge.attr("host_is_device").is(Py_True);
  nb::object autocast_text_ = bridge.attr("autocast_text");
  bool shows_graph_ = bridge.attr("shows_graph").is(Py_True);
  nb::object node_id_ = bridge.attr("node_id");
  nb::object compiled_nodes_ = bridge.attr("compiled_nodes");
  nb::object aligned_ = bridge.attr("aligned");
  nb::object added_ = bridge.attr("added");
  std::array<nb::object, 3> members_{bridge.attr("parameters_key"), bridge.attr("buffers_key"),
                                     bridge.attr("modules_key")};
  mutable uint64_t next_number_ = 0;
};

}  // namespace

std::unique_ptr<Framework> make_mindspore(nb::handle bridge) {
  return std::make_unique<MindSpore>(bridge);
}

}  // namespace tensorprobe::bindings
