#pragma once

// MindSpore has no mode that could be turned off, so its wrappers ask a counter of ours whether a
// call is to be seen. It is raised inside an operator, and during our own work.

namespace tensorprobe::bindings {

inline int& hiding_depth() {
  thread_local int depth = 0;
  return depth;
}

}  // namespace tensorprobe::bindings
