#pragma once

#include <nanobind/nanobind.h>

#include "tensorprobe/base/json.h"

namespace tensorprobe::bindings {

// Converts None, bool, int, float, str, and lists, tuples and dicts of them. Anything else, and an
// integer beyond 64 bits, becomes its str().
Json to_json(nanobind::handle object);

nanobind::object from_json(const Json& value);

}  // namespace tensorprobe::bindings
