#include "tensorprobe/report/next_step.h"

#include <fmt/format.h>

#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

std::string options_to_save(const Finding& finding, std::span<const std::string> records) {
  const bool is_shared = finding.kind == FindingKind::kCollective;
  return fmt::format("--step {}{} --tensor_list {}", finding.step,
                     is_shared ? "" : fmt::format(" --rank {}", finding.rank),
                     shell_word(fmt::format("{}", fmt::join(records, ","))));
}

}  // namespace tensorprobe
