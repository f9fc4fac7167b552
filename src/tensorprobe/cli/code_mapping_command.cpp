#include "tensorprobe/cli/code_mapping_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/inspect/code_mapping.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

ExitStatus run_code_mapping(const Path& dump, const Path& ir, const Path& output) {
  CodeMapping mapping = map_code(dump, ir, output);
  if (mapping.matched < mapping.tensors) {
    mapping.problems.push_back(fmt::format("the IR has no node for {}",
                                           counted(mapping.tensors - mapping.matched, "tensor")));
  }
  fmt::print(stderr, "{}", describe_problems(mapping.problems));
  fmt::print("Found the source lines of {} of {}.\n", mapping.located,
             counted(mapping.tensors, "tensor"));
  for (const Path& file : mapping.written) fmt::print("Wrote {}\n", harmless(file.string()));
  return mapping.problems.empty() ? kNothingFound : kCouldNotJudge;
}

}  // namespace tensorprobe
