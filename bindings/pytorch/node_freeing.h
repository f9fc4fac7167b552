#pragma once

#include <nanobind/nanobind.h>

namespace tensorprobe::bindings {

// PyTorch frees a chain of autograd nodes in a loop, but recurses through those that have Python
// objects, as ours do once they have been looked at. Some 30,000 of them would overflow the stack.
// This has nodes of the given one's type freed as Python frees nested lists, a few levels at a
// time.
void bound_depth_of_freeing(nanobind::handle node);

}  // namespace tensorprobe::bindings
