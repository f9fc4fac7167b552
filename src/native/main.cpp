// The `tensorprobe` executable. It hands the few commands that need a framework to a Python.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "tensorprobe/base/allocator.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cli/cli.h"
#include "tensorprobe/cli/msprobe_spelling.h"

namespace tensorprobe {
namespace {

using Words = std::vector<std::string>;

constexpr std::array<std::string_view, 5> kCommandsOfPython{"alias", "check-ops", "demo",
                                                            "op_generate", "repro"};

// The working folder may be a recording from elsewhere, so nothing is imported from it.
constexpr const char* kPythonMain = R"(import sys
sys.path[:] = filter(None, sys.path)
need = sys.argv.pop(1)
try:
    from tensorprobe.__main__ import main
except Exception as error:
    sys.stderr.write("tensorprobe: " + need.replace("{}", "%s: %s" % (sys.executable, error)) + "\n")
    sys.exit(2)
sys.exit(main())
)";

// This process becomes Python's `tensorprobe`, with the same arguments.
[[noreturn]] void hand_over(const Words& arguments) {
  const char* chosen = std::getenv("TENSORPROBE_PYTHON");
  const std::string python = chosen != nullptr && *chosen != 0 ? chosen : "python3";
  const std::string need =
      "this command needs a Python that has the package tensorprobe ({}). Install it with pip, and "
      "put that Python on the PATH as python3, or name it in TENSORPROBE_PYTHON.";
  Words command{python, "-c", kPythonMain, need};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  fail(fmt::runtime(need), python + ": " + std::generic_category().message(errno));
}

bool needs_python(const Words& arguments) {
  const Words spelled = respelled(arguments);
  const auto asks_for_help = [](const std::string& word) {
    return word == "-h" || word == "--help";
  };
  return !spelled.empty() && std::ranges::count(kCommandsOfPython, spelled.front()) > 0 &&
         std::ranges::none_of(spelled, asks_for_help);
}

// Where it is installed, or else in the build folder.
Path startup_folder() {
  std::error_code unknown;
  const Path folder = std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path();
  const Path installed = (folder / TENSORPROBE_STARTUP_FOLDER).lexically_normal();
  return path_exists(installed) ? installed : folder / "startup";
}

int run(const Words& arguments) {
  if (needs_python(arguments)) hand_over(arguments);
  Framework framework;
  framework.startup_folder = startup_folder();
  framework.installed_packages = [&]() -> Json { hand_over(arguments); };
  tune_allocator();
  return run_cli(arguments, framework);
}

}  // namespace
}  // namespace tensorprobe

int main(int count, char** words) {
  try {
    return tensorprobe::run({words + std::min(count, 1), words + count});
  } catch (const std::exception& error) {
    tensorprobe::warn(error.what());
    return tensorprobe::kCouldNotJudge;
  }
}
