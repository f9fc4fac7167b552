#include "node_freeing.h"

namespace tensorprobe::bindings {
namespace {

// All built-in nodes' types share one.
destructor free_node = nullptr;

void free_when_shallow(PyObject* node) {
  PyObject_GC_UnTrack(node);
  // clang-format off
  Py_TRASHCAN_BEGIN(node, free_when_shallow)
  free_node(node);
  Py_TRASHCAN_END
  // clang-format on
}

}  // namespace

void bound_depth_of_freeing(nanobind::handle node) {
  PyTypeObject* type = Py_TYPE(node.ptr());
  // A custom Function's node is of a Python class, whose instances are freed that way already.
  if (!PyType_IS_GC(type) || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0) return;
  if (free_node == nullptr) free_node = type->tp_dealloc;
  if (type->tp_dealloc == free_node) type->tp_dealloc = free_when_shallow;
}

}  // namespace tensorprobe::bindings
