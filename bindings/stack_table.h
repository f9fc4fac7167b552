#pragma once

#include <nanobind/nanobind.h>

#include <unordered_map>

#include "tensorprobe/capture/step_output.h"

namespace tensorprobe::bindings {

// Interns Python call stacks by code object and instruction offset, so that a stack is formatted
// only the first time that it is seen.
class StackTable {
 public:
  // Frames of files whose path starts with one of `own_paths` are left out.
  explicit StackTable(nanobind::object own_paths) : own_paths_(std::move(own_paths)) {}

  // The output's number for the caller's stack, or -1.
  int current(StepOutput& output);

 private:
  Frames format_current();

  nanobind::object own_paths_;
  std::unordered_map<uint64_t, int> numbers_;
  // Code objects are kept alive, so that their addresses stay theirs.
  std::unordered_map<const void*, nanobind::object> codes_;
};

}  // namespace tensorprobe::bindings
