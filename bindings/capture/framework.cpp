#include "framework.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

Shape to_shape(nb::handle sequence) {
  const nb::object items = checked(PySequence_Fast(sequence.ptr(), "a shape must be a sequence"));
  Shape shape(static_cast<size_t>(Py_SIZE(items.ptr())));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = to_integer(PySequence_Fast_GET_ITEM(items.ptr(), axis));
  }
  return shape;
}

std::unique_ptr<Framework> Framework::of(nb::handle bridge) {
  return to_text(bridge.attr("name")) == "pytorch" ? make_pytorch(bridge) : make_mindspore(bridge);
}

const KnownDType& Framework::dtype_of(nb::handle tensor) {
  static const Name attribute("dtype");
  const nb::object dtype = attribute.of(tensor);
  if (const auto known = dtypes_.find(dtype.ptr()); known != dtypes_.end()) return known->second;
  const std::string text = to_text(dtype);
  return dtypes_.try_emplace(dtype.ptr(), KnownDType{dtype, text, parse_dtype(text)}).first->second;
}

void Framework::visit_members(nb::handle members, const MemberVisitor& visit) {
  static const Name items("items");
  // Those of a scripted module are no dicts.
  if (PyDict_Check(members.ptr()) && PyDict_GET_SIZE(members.ptr()) == 0) return;
  for (const nb::handle item : nb::list(items.call(members))) {
    const nb::handle value = PyTuple_GetItem(item.ptr(), 1);
    if (!value.is_valid()) throw nb::python_error();
    if (!value.is_none()) visit(to_text(PyTuple_GET_ITEM(item.ptr(), 0)), value);
  }
}

}  // namespace tensorprobe::bindings
