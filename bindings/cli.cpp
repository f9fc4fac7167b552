#include "areas.h"
namespace tensorprobe::bindings { void bind_cli(nanobind::module_&) {} }
