#include "operators.h"

#include <cstring>

#include "../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// A program may hand over a new closure each time.
constexpr size_t kMostKnown = size_t{1} << 14;

}  // namespace

OperatorPtr Operators::find(nb::handle function) {
  static const Name self("__self__");
  static const Name name("__name__");
  // A property's getter and setter are new objects each time, so they are known by the property.
  const bool is_accessor = std::strcmp(Py_TYPE(function.ptr())->tp_name, "method-wrapper") == 0;
  const nb::object owner = is_accessor ? self.of(function) : nb::borrow(function);
  const bool is_getter =
      is_accessor && PyUnicode_CompareWithASCIIString(name.of(function).ptr(), "__get__") == 0;
  const uintptr_t key = reinterpret_cast<uintptr_t>(owner.ptr()) + (is_getter ? 1 : 0);
  OperatorPtr found;
  if (const auto known = known_.find(key); known != known_.end()) {
    found = known->second.second;
  } else {
    found = std::make_shared<const Operator>(
        nb::cast<Operator>(api_.bridge.attr("resolve_operator")(function)));
    if (known_.size() >= kMostKnown) known_.clear();
    known_.try_emplace(key, owner, found);
  }
  return found->as_syntax && caller_uses_syntax() ? found->as_syntax : found;
}

bool Operators::caller_uses_syntax() const {
  static const Name co_code("co_code");
  bool is_syntax = false;
  bool is_caller = false;
  for_each_frame([&](PyFrameObject* frame) {
    if (!std::exchange(is_caller, true)) return true;
    const nb::object code = co_code.of(code_of(frame));
    const int offset = instruction_offset(frame);
    if (offset >= 0 && offset < PyBytes_GET_SIZE(code.ptr())) {
      const auto opcode = static_cast<uint8_t>(PyBytes_AS_STRING(code.ptr())[offset]);
      is_syntax = PyBytes_AS_STRING(syntax_opcodes_.ptr())[opcode] != 0;
    }
    return false;
  });
  return is_syntax;
}

}  // namespace tensorprobe::bindings
