#pragma once

#include <nanobind/nanobind.h>

namespace tensorprobe::bindings {

void bind_monitor(nanobind::module_& module);

}  // namespace tensorprobe::bindings
