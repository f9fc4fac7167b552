#include "tensorprobe/cli/cli.h"

#include <nanobind/stl/filesystem.h>

#include "areas.h"
#include "capture/monitor/python_store.h"
#include "python_json.h"
#include "python_text.h"
#include "tensorprobe/base/allocator.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/cluster/launch.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

template <typename Call>
auto in_python(Call call) {
  const nb::gil_scoped_acquire held;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_ValueError) || error.matches(PyExc_OSError))
      throw Error(to_text(error.value()));
    throw;
  }
}

// They are bytes, since a path need not be UTF-8.
std::vector<std::string> words_of(const nb::list& list) {
  std::vector<std::string> words;
  for (const nb::handle word : list) words.emplace_back(nb::cast<nb::bytes>(word).c_str());
  return words;
}

// The command runs without the GIL, since the pulse of a worker has a thread of its own.
class SharedStore final : public KeyStore {
 public:
  explicit SharedStore(nb::object store) : store_(std::in_place, std::move(store)) {}
  ~SharedStore() override {
    const nb::gil_scoped_acquire held;
    store_.reset();
  }

  void set(const std::string& key, const std::string& value) override {
    const nb::gil_scoped_acquire held;
    store_->set(key, value);
  }
  std::optional<std::string> get(const std::string& key) override {
    const nb::gil_scoped_acquire held;
    return store_->get(key);
  }
  void remove(const std::string& key) override {
    const nb::gil_scoped_acquire held;
    store_->remove(key);
  }

 private:
  std::optional<PythonStore> store_;
};

Launch launch_of(nb::handle launch) {
  const auto number = [&](const char* name) { return nb::cast<size_t>(launch.attr(name)); };
  const nb::object error_file = launch.attr("error_file");
  return {number("number"),
          number("count"),
          number("node"),
          number("local_number"),
          number("local_count"),
          fmt::format("{}:{}", to_text(launch.attr("host")), number("port")),
          error_file.is_none() ? Path() : nb::cast<Path>(error_file),
          [launch](double seconds) {
            return in_python(
                [&] { return std::make_unique<SharedStore>(launch.attr("connect")(seconds)); });
          }};
}

int run(const nb::list& arguments, const nb::callable& record_demo, const Path& startup_folder,
        const nb::callable& set_alias, const nb::list& worker_command, bool is_msprobe,
        const nb::callable& installed_packages, nb::handle launched) {
  const std::optional<Launch> launch =
      launched.is_none() ? std::nullopt : std::optional(launch_of(launched));
  const std::vector<std::string> words = words_of(arguments);
  const Framework framework{
      [&](const Path& dump, bool is_target) {
        return in_python([&] { return to_text(record_demo(dump, is_target)); });
      },
      startup_folder,
      [&](bool is_on, bool is_forced) {
        return in_python([&] { return to_text(set_alias(is_on, is_forced)); });
      },
      words_of(worker_command),
      is_msprobe,
      [&] { return in_python([&] { return to_json(installed_packages()); }); },
      launch ? &*launch : nullptr};
  std::optional<nb::gil_scoped_release> released;
  if (launch) released.emplace();
  return run_cli(words, framework);
}

}  // namespace

void bind_cli(nb::module_& module) {
  module.def("tune_allocator", &tune_allocator);
  module.def("run_cli", &run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg().none());
}

}  // namespace tensorprobe::bindings
