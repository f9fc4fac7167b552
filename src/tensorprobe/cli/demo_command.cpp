#include "tensorprobe/cli/demo_command.h"

#include <cstdio>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/compare_command.h"

namespace tensorprobe {
namespace {

void say(const std::string& text) {
  fmt::print("{}\n", text);
  std::fflush(stdout);
}

}  // namespace

ExitStatus run_demo(const Path& output, const Framework& framework) {
  const Path golden = output / "demo" / "golden";
  const Path target = output / "demo" / "target";
  say("Recording a small transformer in float32 ...");
  framework.record_demo(golden, false);
  say("Recording it again under bfloat16 autocast, with one bug planted ...");
  const std::string faulty_module = framework.record_demo(target, true);

  say(fmt::format("\n$ tensorprobe compare {} {}", target.string(), golden.string()));
  const Comparison comparison = run_compare({target, golden, {}, {output}});
  if (comparison.findings.empty() || comparison.findings.front().module != faulty_module) {
    fail("the bug is in {}, and the comparison did not find it", faulty_module);
  }
  say(fmt::format("\nThat is right: the bug was planted in {}.", faulty_module));
  return kNothingFound;
}

}  // namespace tensorprobe
