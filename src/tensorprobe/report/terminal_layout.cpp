#include "tensorprobe/report/terminal_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace tensorprobe {
namespace {

constexpr size_t kWidth = 96;
constexpr size_t kMostOtherCauses = 3;
constexpr size_t kMostProblems = 5;

}  // namespace

std::string harmless(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return static_cast<uint8_t>(letter) < ' ' || letter == '\x7F'; },
      '?');
  return text;
}

std::string paragraph(const std::string& text, std::string_view indent) {
  const std::string safe = harmless(text);
  std::string out;
  for (std::string_view rest = safe; !rest.empty();) {
    size_t length = rest.size();
    if (length + indent.size() > kWidth) {
      length = std::min(rest.rfind(' ', kWidth - indent.size()), length);
    }
    out.append(indent).append(rest.substr(0, length)) += '\n';
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return out;
}

std::string field(std::string_view label, const std::string& value) {
  return fmt::format("  {:<10}{}\n", label, harmless(value));
}

std::string describe_finding(const Finding& finding) {
  std::string out = paragraph(finding.message, "  ") + "\n";
  out += field("operator", fmt::format("{}  ({})", finding.op, finding.name));
  out += field("module", finding.module.empty() ? "(top level)" : finding.module);
  out += field("when", fmt::format("{}, step {}, rank {}", phase_name(finding.phase), finding.step,
                                   finding.rank));
  const SourceLine& source = finding.source;
  const std::string function = source.function.empty() ? "" : " in " + source.function;
  out += field("source", source.file.empty()
                             ? "(not recorded)"
                             : fmt::format("{}:{}{}", source.file, source.line, function));
  if (!source.code.empty()) out += field("", source.code);
  return out;
}

std::string describe_other_findings(const std::vector<Finding>& findings) {
  std::string out;
  if (findings.size() > 1) out += "\nOther causes, independent of that one:\n";
  for (size_t at = 1; at < findings.size() && at <= kMostOtherCauses; ++at) {
    const Finding& other = findings[at];
    out += paragraph(fmt::format("{} (rank {}, {}): {}", other.name, other.rank,
                                 short_location(other.source), other.message),
                     "  ");
  }
  if (findings.size() > kMostOtherCauses + 1) {
    out += fmt::format("  and {} more\n", findings.size() - kMostOtherCauses - 1);
  }
  return out;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-./,:=+@").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string out = "'";
  for (const char letter : text) out += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return out + "'";
}

std::string describe_next_step(const std::string& purpose, const std::string& command) {
  const bool records =
      command.starts_with("tensorprobe run") && command.find("--seed") == std::string::npos;
  return fmt::format(
      "\n{}  {}\n",
      paragraph("Next, " + purpose + (records ? " (add any --seed that you used before):" : ":")),
      harmless(command));
}

std::string describe_files(const std::vector<Path>& files, const std::string& remark) {
  constexpr size_t kShown = 3;
  std::string text;
  for (size_t index = 0; index < std::min(kShown, files.size()); ++index) {
    text += (index == 0 ? "Details: " : ", ") + files[index].string();
  }
  if (files.size() > kShown) text += fmt::format(" and {} more", files.size() - kShown);
  return harmless(text) + "\n" + (remark.empty() ? "" : paragraph(remark));
}

std::string describe_problems(const std::vector<std::string>& problems) {
  std::string out;
  for (size_t at = 0; at < std::min(problems.size(), kMostProblems); ++at) {
    out += fmt::format("tensorprobe: {}\n", harmless(problems[at]));
  }
  if (problems.size() > kMostProblems) {
    out += fmt::format("tensorprobe: and {} more, listed in summary.json\n",
                       problems.size() - kMostProblems);
  }
  return out;
}

}  // namespace tensorprobe
