#include "stack_table.h"

#include "python_calls.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/recording/source_line.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// A program that generates code, or recurses on its data, may never run out of new stacks.
constexpr size_t kMostStacks = 50'000;

}  // namespace

int StackTable::current(StepOutput& output) {
  uint64_t key = 0;
  for_each_frame([&](PyFrameObject* frame) {
    const auto code = reinterpret_cast<uintptr_t>(code_of(frame).ptr());
    key = mixed(mixed(key, code), static_cast<uint64_t>(instruction_offset(frame)));
    return true;
  });
  if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
  if (numbers_.size() >= kMostStacks) return -1;
  const int number = output.add_stack(format_current());
  numbers_.emplace(key, number);
  return number;
}

Frames StackTable::format_current() {
  const nb::object read_line = nb::module_::import_("linecache").attr("getline");
  Frames frames;
  for_each_frame([&](PyFrameObject* frame) {
    const nb::object code = code_of(frame);
    codes_.emplace(code.ptr(), code);
    const nb::object file = code.attr("co_filename");
    if (file.attr("startswith")(own_paths_).is(Py_True)) return true;
    SourceLine source{to_text(file), PyFrame_GetLineNumber(frame), to_text(code.attr("co_name"))};
    source.code = trimmed(to_text(read_line(file, source.line)));
    frames.push_back(frame_text(source));
    return true;
  });
  return frames;
}

}  // namespace tensorprobe::bindings
