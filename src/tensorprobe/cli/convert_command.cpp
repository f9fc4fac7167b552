#include "tensorprobe/cli/convert_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/inspect/conversion.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

ExitStatus run_convert(const Path& source, const std::string& type, const Path& output) {
  const auto [written, problems] = convert_tensors(source, type, output);
  fmt::print(stderr, "{}", describe_problems(problems));
  if (written.size() == 1) fmt::print("Wrote {}\n", harmless(written[0].string()));
  if (written.size() > 1)
    fmt::print("Wrote {} in {}\n", counted(written.size(), "file"), harmless(output.string()));
  return problems.empty() ? kNothingFound : kCouldNotJudge;
}

}  // namespace tensorprobe
