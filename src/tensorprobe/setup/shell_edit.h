#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorprobe::setup {

// What ${name<edit>} makes of a value: #, ##, %, %%, /, //, ^^, ,, or :start:length, with its
// operands expanded. None for any other edit.
std::optional<std::string> shell_edit(const std::string& value, std::string_view edit);

}  // namespace tensorprobe::setup
