#pragma once

#include <nanobind/nanobind.h>

#include <chrono>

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

  // The store's own `get` would wait for a key that another rank has just removed. A swap that
  // cannot succeed returns the value at once, or for a missing key, the value that it expected.
  std::optional<std::string> get(const std::string& key) override {
    constexpr const char* kAbsent = "absent";
    const nanobind::bytes found(ask("compare_set", key.c_str(), kAbsent, kAbsent));
    std::string value(found.c_str(), found.size());
    return value == kAbsent ? std::nullopt : std::optional(std::move(value));
  }

  void remove(const std::string& key) override { ask("delete_key", key.c_str()); }
  void pause(double seconds) override { nanobind::module_::import_("time").attr("sleep")(seconds); }
  double now() override {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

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
