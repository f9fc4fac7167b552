#pragma once

#include <nanobind/nanobind.h>

#include "tensorprobe/capture/live/saturation.h"

namespace tensorprobe::bindings {

// `flag` is None, or a SaturationFlag of pytorch/_saturation.py.
inline std::shared_ptr<OverflowFlag> to_flag(nanobind::handle flag) {
  if (flag.is_none()) return nullptr;
  const nanobind::object owned = nanobind::borrow(flag);
  return std::make_shared<OverflowFlag>(
      OverflowFlag{.is_up = [owned] { return owned.attr("is_up")().is(Py_True); },
                   .lower = [owned] { owned.attr("lower")(); },
                   .hoist = [owned] { owned.attr("hoist")(); }});
}

}  // namespace tensorprobe::bindings
