#pragma once

#include <nanobind/nanobind.h>

#include "../../python_text.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/meeting.h"

namespace tensorprobe::bindings {

// A torch.distributed.Store.
class PythonStore final : public monitor::Store {
 public:
  explicit PythonStore(nanobind::object store) : store_(std::move(store)) {}

  void set(const std::string& key, const std::string& value) override {
    ask("set", key.c_str(), nanobind::bytes(value.data(), value.size()));
  }

  std::optional<std::string> get(const std::string& key) override {
    nanobind::list keys;
    keys.append(key.c_str());
    if (!ask("check", keys).is(Py_True)) return std::nullopt;
    const nanobind::bytes value(ask("get", key.c_str()));
    return std::string(value.c_str(), value.size());
  }

  void remove(const std::string& key) override { ask("delete_key", key.c_str()); }
  void pause(double seconds) override { nanobind::module_::import_("time").attr("sleep")(seconds); }

 private:
  template <typename... Arguments>
  nanobind::object ask(const char* method, const Arguments&... arguments) {
    try {
      return store_.attr(method)(arguments...);
    } catch (const nanobind::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;  // An interrupt is the job's.
      const std::string text = to_text(error.value());
      fail("{}", text.substr(0, text.find('\n')));
    }
  }

  nanobind::object store_;
};

}  // namespace tensorprobe::bindings
