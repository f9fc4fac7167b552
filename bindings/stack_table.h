#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "tensorprobe/capture/recorder.h"

namespace tensorprobe::bindings {

// Interns Python call stacks by code object and instruction offset, so that a stack is formatted
// only the first time that it is seen.
class StackTable {
 public:
  // Frames of files whose path starts with one of `own_paths` are left out.
  explicit StackTable(nanobind::object own_paths) : own_paths_(std::move(own_paths)) {}

  // The recorder's number for the caller's stack.
  int current(Recorder& recorder);

 private:
  Frames format_current();

  nanobind::object own_paths_;
  std::unordered_map<std::string, int> numbers_;
  // Code objects are kept alive, so that their addresses stay theirs.
  std::unordered_map<const void*, nanobind::object> codes_;
};

}  // namespace tensorprobe::bindings
