#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe::bindings {

// Address, dtype, shape, and strides in elements. The caller keeps the memory alive.
using RawView = std::tuple<nanobind::int_, std::string, Shape, Shape>;

inline View to_view(const RawView& raw) {
  const auto& [address, name, shape, strides] = raw;
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail("unsupported dtype {}", name);
  if (shape.size() != strides.size()) fail("the shape and the strides do not match");
  return {static_cast<const std::byte*>(PyLong_AsVoidPtr(address.ptr())), *dtype, shape, strides};
}

}  // namespace tensorprobe::bindings
