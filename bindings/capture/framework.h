#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "../python_calls.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe::bindings {

Shape to_shape(nanobind::handle sequence);

// A tensor among a call's arguments or results, as it was then.
struct Seen {
  nanobind::object tensor;
  bool requires_grad;
  int64_t version;
};

struct KnownDType {
  nanobind::object object;
  std::string name;
  std::optional<DType> dtype;
};

// Where a dense tensor's elements are. Its shape and strides go straight into a TensorInfo.
struct Layout {
  const KnownDType* type;
  const std::byte* address;
};

// A node of the autograd graph. It may have several Python objects, but has one id while any lives.
struct GraphNode {
  nanobind::object object;
  uintptr_t id = 0;  // 0 where there is no node.
};

// A leaf tensor, and the dtype that a gradient must be converted to, if any, to be its gradient.
struct GraphLeaf {
  nanobind::object tensor;
  nanobind::object dtype;
};

enum class Members : uint8_t { kParameters, kBuffers, kModules };
using MemberVisitor = std::function<void(const std::string&, nanobind::handle)>;

// All that this folder needs of a framework. It is reached through Python objects, so that nothing
// links to it. They come from the adapter's _bridge.py.
class Framework {
 public:
  static std::unique_ptr<Framework> of(nanobind::handle bridge);
  Framework(const Framework&) = delete;
  Framework& operator=(const Framework&) = delete;
  virtual ~Framework() = default;

  bool is_tensor(nanobind::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type.ptr()));
  }
  const KnownDType& dtype_of(nanobind::handle tensor);
  virtual Seen see(nanobind::handle tensor) const = 0;
  // Rises with each change in place, if `counts_writes`. It is -1 where it cannot be asked.
  virtual int64_t version_of(nanobind::handle tensor) const = 0;
  // A tensor's address as a Python int, or a null object if it has no storage.
  virtual nanobind::object pointer_of(nanobind::handle tensor) const = 0;
  // Nothing unless the tensor has memory of a known dtype; for the first, plain and on the host.
  virtual std::optional<Layout> plain_layout(nanobind::handle tensor, TensorInfo& info) = 0;
  virtual std::optional<Layout> any_layout(nanobind::handle tensor, TensorInfo& info) = 0;
  // These two are for a framework with a CudaQueue. The ordinal of the GPU that a tensor is on;
  virtual std::optional<int> gpu_of(nanobind::handle /*tensor*/) const { return std::nullopt; }
  // and plain_layout() for such a tensor.
  virtual std::optional<Layout> plain_gpu_layout(nanobind::handle /*tensor*/,
                                                 TensorInfo& /*info*/) {
    return std::nullopt;
  }

  // Calls visit(name, value) on a module's own members that are not None.
  virtual void for_each_member(nanobind::handle module, Members which,
                               const MemberVisitor& visit) const = 0;

  // Between these two, our own work is seen by no hook of ours and no code of the user's.
  virtual nanobind::object hide() const = 0;
  virtual void unhide(nanobind::handle guard) const = 0;
  // Whether calls must pass unseen, as when a compiler is watching.
  virtual bool is_tracing() const = 0;
  // The part of that which can hold in a backward pass.
  virtual bool is_traced() const = 0;
  // "cpu:bfloat16", or empty.
  virtual std::string autocast() const = 0;
  // -1 outside a backward pass.
  int64_t backward_pass() const { return to_integer(call(backward_pass_id)); }

  // `object` may be None.
  virtual GraphNode node(nanobind::object object) const = 0;
  // The node that a tensor's gradient goes to, and its position among that node's gradients.
  virtual GraphNode node_of(nanobind::handle tensor) const = 0;
  virtual size_t position_of(nanobind::handle tensor) const = 0;
  // What a view is a view of, or None.
  virtual nanobind::object base_of(nanobind::handle tensor) const = 0;
  // Rises with each node that a thread creates. Higher numbers run first.
  virtual uint64_t number_of(const GraphNode& node) const = 0;
  virtual uint64_t next_node_number() const = 0;
  // The leaf that an edge to `target` leads to, if it is one of `leaves`, which had no node.
  virtual std::optional<GraphLeaf> leaf_behind(const GraphNode& target, bool is_entry,
                                               std::span<const Seen> leaves) const = 0;
  // Whether it may change the gradients that it is given.
  virtual bool is_custom(const GraphNode& node) const = 0;
  // The gradients that a node has given, one for each of the edges that it had at first.
  virtual nanobind::object aligned(uint64_t /*number*/, nanobind::handle gradients) const {
    return nanobind::borrow(gradients);
  }
  // `total` is None or an earlier result.
  virtual nanobind::object added(nanobind::handle total, nanobind::handle gradient) const = 0;

  nanobind::object bridge;
  std::string name = to_text(bridge.attr("name"));
  std::string tensor_name = to_text(bridge.attr("tensor_name"));
  bool counts_writes = bridge.attr("counts_writes").is(Py_True);
  nanobind::object tensor_type = bridge.attr("tensor_type");
  nanobind::object parameter_type = bridge.attr("parameter_type");
  nanobind::object call_module = bridge.attr("call_module");
  nanobind::object add_parameter_hook = bridge.attr("add_parameter_hook");
  nanobind::object is_grad_enabled = bridge.attr("is_grad_enabled");
  nanobind::object backward_pass_id = bridge.attr("backward_pass_id");
  nanobind::object after_backward_pass = bridge.attr("after_backward_pass");
  nanobind::object describe = bridge.attr("describe");
  nanobind::object unwrap = bridge.attr("unwrap");
  nanobind::object device_queue = bridge.attr("device_queue");

 protected:
  explicit Framework(nanobind::handle given) : bridge(nanobind::borrow(given)) {}

  // `members` maps names to members.
  static void visit_members(nanobind::handle members, const MemberVisitor& visit);

 private:
  std::unordered_map<const void*, KnownDType> dtypes_;
};

std::unique_ptr<Framework> make_pytorch(nanobind::handle bridge);
std::unique_ptr<Framework> make_mindspore(nanobind::handle bridge);

}  // namespace tensorprobe::bindings
