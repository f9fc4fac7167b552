#include "slots.h"

#include <algorithm>

#include "../../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr int kDeepest = 3;
constexpr Py_ssize_t kMostItems = 256;

bool is_sequence(nb::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

// Calls visit(key, item) on the items of a tuple, a list or a dict.
template <typename Visit>
void for_each_item(nb::handle object, Visit visit) {
  if (is_sequence(object)) {
    for (Py_ssize_t at = 0; at < std::min(Py_SIZE(object.ptr()), kMostItems); ++at)
      visit(std::to_string(at), nb::borrow(PySequence_Fast_GET_ITEM(object.ptr(), at)));
  } else if (PyDict_Check(object.ptr()) && PyDict_GET_SIZE(object.ptr()) > 0) {
    int64_t count = 0;
    for (const nb::handle item : checked(PyDict_Items(object.ptr()))) {
      const nb::handle key = PyTuple_GET_ITEM(item.ptr(), 0);
      std::string name = PyUnicode_Check(key.ptr()) ? to_text(key) : std::to_string(count);
      std::ranges::replace(name, '.', '_');
      if (count++ < kMostItems) visit(name, nb::borrow(PyTuple_GET_ITEM(item.ptr(), 1)));
    }
  }
}

void collect(const Framework& api, nb::handle object, const std::string& suffix, int depth,
             Slots& slots) {
  if (api.is_tensor(object)) {
    slots.tensors.push_back(api.see(object));
    slots.suffixes.push_back(suffix);
  } else if (depth < kDeepest) {
    for_each_item(object, [&](const std::string& key, nb::handle item) {
      collect(api, item, suffix + "_" + key, depth + 1, slots);
    });
  }
}

// The second monitor gives each tensor a number, after a dot.
Slots numbered(Slots slots, monitor::Dialect dialect) {
  for (size_t at = 0; dialect == monitor::Dialect::kSecond && at < slots.suffixes.size(); ++at)
    slots.suffixes[at] = "." + std::to_string(at);
  return slots;
}

}  // namespace

Slots input_slots(const Framework& api, monitor::Dialect dialect, nb::handle args,
                  nb::handle kwargs) {
  Slots slots;
  for (const nb::handle all : {args, kwargs}) {
    for_each_item(all, [&](const std::string& /*key*/, nb::handle item) {
      if (api.is_tensor(item))
        collect(api, item, "_" + std::to_string(slots.tensors.size()), 0, slots);
    });
  }
  if (slots.tensors.size() == 1) slots.suffixes[0].clear();
  for (const nb::handle all : {args, kwargs}) {
    for_each_item(all, [&](const std::string& key, nb::handle item) {
      if (!api.is_tensor(item)) collect(api, item, (all.is(args) ? "_arg" : "_") + key, 1, slots);
    });
  }
  return numbered(std::move(slots), dialect);
}

Slots output_slots(const Framework& api, monitor::Dialect dialect, nb::handle result) {
  Slots slots;
  const bool is_single = is_sequence(result) && Py_SIZE(result.ptr()) == 1;
  collect(api, is_single ? PySequence_Fast_GET_ITEM(result.ptr(), 0) : result, "", 0, slots);
  return numbered(std::move(slots), dialect);
}

}  // namespace tensorprobe::bindings
