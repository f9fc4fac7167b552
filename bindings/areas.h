#pragma once

#include <nanobind/nanobind.h>

namespace tensorprobe::bindings {

void bind_capture(nanobind::module_& module);
void bind_checks(nanobind::module_& module);
void bind_cli(nanobind::module_& module);
void bind_dumper(nanobind::module_& module);
void bind_hiding(nanobind::module_& module);
void bind_kernels(nanobind::module_& module);
void bind_native(nanobind::module_& module);
void bind_records(nanobind::module_& module);
void bind_setup(nanobind::module_& module);
void bind_single_save(nanobind::module_& module);

}  // namespace tensorprobe::bindings
