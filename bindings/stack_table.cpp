#include "stack_table.h"

#include <frameobject.h>

#include "python_text.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/tensor/byte_cursor.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

template <typename Visit>
void for_each_frame(Visit visit) {
  const auto own = [](auto* object) { return nb::steal(reinterpret_cast<PyObject*>(object)); };
  nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held.is_valid()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    visit(frame, own(PyFrame_GetCode(frame)));
    held = own(PyFrame_GetBack(frame));
  }
}

int instruction_offset(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

}  // namespace

int StackTable::current(Recorder& recorder) {
  std::string key;
  key.reserve(1024);
  for_each_frame([&](PyFrameObject* frame, const nb::object& code) {
    append_little_endian(key, reinterpret_cast<uintptr_t>(code.ptr()), instruction_offset(frame));
  });
  if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
  const int number = recorder.add_stack(format_current());
  numbers_.emplace(std::move(key), number);
  return number;
}

Frames StackTable::format_current() {
  const nb::object read_line = nb::module_::import_("linecache").attr("getline");
  Frames frames;
  for_each_frame([&](PyFrameObject* frame, const nb::object& code) {
    codes_.emplace(code.ptr(), code);
    const nb::object file = code.attr("co_filename");
    if (file.attr("startswith")(own_paths_).is(Py_True)) return;
    SourceLine source{to_text(file), PyFrame_GetLineNumber(frame), to_text(code.attr("co_name"))};
    source.code = trimmed(to_text(read_line(file, source.line)));
    frames.push_back(frame_text(source));
  });
  return frames;
}

}  // namespace tensorprobe::bindings
