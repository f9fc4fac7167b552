#pragma once

// The pieces that every command's answer is made of. Each makes control characters harmless.

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/compare/finding.h"

namespace tensorprobe {

std::string harmless(std::string text);

// Wrapped, with a newline at the end.
std::string paragraph(const std::string& text, std::string_view indent = "");

// An indented line with a label.
std::string field(std::string_view label, const std::string& value);

// A finding's message, then its operator, module, time and source line.
std::string describe_finding(const Finding& finding);

// A few lines on all findings but the first. Empty if there are no others.
std::string describe_other_findings(const std::vector<Finding>& findings);

// The text as one word of a POSIX shell.
std::string shell_word(const std::string& text);

// The end of an answer. The command has a line of its own, which is never wrapped.
std::string describe_next_step(const std::string& purpose, const std::string& command);

// "Details: a, b", of the first few, and then any remark on them.
std::string describe_files(const std::vector<Path>& files, const std::string& remark = "");

// For standard error. Empty if there are none.
std::string describe_problems(const std::vector<std::string>& problems);

}  // namespace tensorprobe
